exclusive: true
mem: 0
partition: gpus
job_name_prefix: lab-
stderr_to_stdout: true
srun_args: [--no-container-mount-home]
slurm_docker_cfg:
  docker_args: [--shm-size=1g]
  post_launch_commands: [echo ready]
container_mounts: [/fsx/data]
