steps: 20
optimizer:
  _target_: torch.optim.SGD
  lr: 0.001
paths:
  run: .
  resume: null
  model: .
