"""A folder that leads a Python rank's ``PYTHONPATH`` while its interpreter starts."""
