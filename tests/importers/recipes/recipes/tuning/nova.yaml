run: {name: nova-sft, model_type: "amazon.nova-micro-v1:0:128k", model_name_or_path: nova-micro/prod, replicas: 3}
training_config:
  max_steps: 10
  save_steps: ${oc.select:training_config.max_steps}
