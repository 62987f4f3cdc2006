display_name: A small adapter
instance_types: [ml.g5.12xlarge]
run: {name: adapter, model_type: llm_finetuning_aws, hf_access_token: null}
trainer: {num_nodes: 1, devices: 4}
elastic_policy: {is_elastic: false, min_nodes: 1, max_nodes: 4}
training_config: {tokenizer: lab/words, pad_token: "<padding>", max_tokens: 128000, note: "{{ ds }}"}
