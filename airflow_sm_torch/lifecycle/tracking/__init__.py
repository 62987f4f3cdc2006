"""A task instance's run in MLflow. Nothing here imports MLflow before its first call."""
