namespace: training
pullPolicy: IfNotPresent
restartPolicy: Never
service_account_name: trainer
priority_class_name: null
custom_labels: {team: speech}
annotations: "{'owner': 'ada'}"
volumes: null
persistent_volume_claims: [null]
label_selector:
  required: {zone: [a, b]}
  preferred: {rack: [r1]}
  weights: [40]
queue_name: lab
use_hyperpod_pytorch_job: true
