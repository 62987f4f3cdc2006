from airflow_sm_torch import dag_from_descriptor

dag_from_descriptor("every_minute.toml", backend="local", poll_interval=0.5, is_paused_upon_creation=True)
