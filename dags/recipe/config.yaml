training_cfg:
  entry_script: greet.py
  script_args:
    - "--name": ${training_cfg.run.name}
  run:
    name: greeting
    nodes: 1
    ntasks_per_node: 1
    time_limit: "0:10:00"
cluster:
  cluster_type: slurm
  instance_type: m5.xlarge
