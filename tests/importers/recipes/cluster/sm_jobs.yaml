sm_jobs_config:
  output_path: s3://lab-storage/recipes
  tensorboard_config: {output_path: s3://lab-storage/boards, container_logs_path: /opt/ml/output/boards}
  wait: true
  inputs:
    s3: {train: s3://lab-storage/rows, val: null}
    file_system: {id: null, type: null, directory_path: null}
  additional_estimator_kwargs: {max_run: 900, volume_size: 200, enable_remote_debug: true}
  recipe_overrides: null
