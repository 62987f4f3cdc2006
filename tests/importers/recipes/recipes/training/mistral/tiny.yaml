run:
  name: tiny_mistral
  model_type: hf
  time_limit: 1-02:03:04
  results_dir: ${base_results_dir}/${.name}
trainer: {num_nodes: 2, devices: 4}
model:
  model_type: mistral
  hf_access_token: null
  rate: 1e-5
  version: "1e5"
  batch: ${multiply:${recipes.trainer.num_nodes},16}
  warmup: ${oc.select:recipes.model.absent,
    []}
