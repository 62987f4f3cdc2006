"""What a node tells Airflow through the job's log: the messages, and the cause of a failure."""
