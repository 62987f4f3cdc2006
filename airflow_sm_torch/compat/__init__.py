"""What differs between Airflow's versions, or is private to Airflow."""
