defaults:
  - _self_
  - cluster: slurm
  - recipes: training/mistral/tiny
  - override hydra/job_logging: none
hydra: {run: {dir: "outputs/${now:%H}"}}
cluster_type: slurm
instance_type: g5.12xlarge
base_results_dir: /fsx/results
container: null
env_vars:
  NCCL_DEBUG: INFO
  CHOSEN: ${hydra:runtime.choices.recipes}
