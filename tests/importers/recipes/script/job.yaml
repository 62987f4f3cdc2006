training_cfg:
  entry_script: count.sh
  script_args:
    - "--label": it's $HOME
    - "--size": ${training_cfg.run.nodes}
  pre_script: [export GREETING=hello]
  run: {name: count_ranks, nodes: 2, ntasks_per_node: 1, time_limit: "10"}
cluster:
  cluster_type: slurm
  instance_type: m5.xlarge
  cluster_config: null
env_vars: {COLOUR: green, RES_OPTIONS: "attempts:0"}
