run: {name: grpo, model_type: verl}
trainer: {num_nodes: 2}
ray_cluster:
  worker_nodes: {cpu: "12", memory: 40Gi}
training_config:
  data: {train_files: /data/train.parquet}
  global_profiler: {tool: null}
  trainer: {nnodes: 2, n_gpus_per_node: 4}
