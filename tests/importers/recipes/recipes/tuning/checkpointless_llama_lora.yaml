run: {name: steady, model_type: hyperpod_checkpointless_nemo}
trainer: {num_nodes: 2, devices: 4}
resources: {hugepages: 2048Mi, memory: 8000Mi}
pre_script: ulimit -n 4096; echo ready
