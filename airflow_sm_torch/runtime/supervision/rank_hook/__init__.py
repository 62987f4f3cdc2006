"""A folder that is first on a Python rank's ``PYTHONPATH`` while its interpreter starts."""
