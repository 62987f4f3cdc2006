"""A folder that is first on a rank's ``PYTHONPATH``, and so on that of every Python that it starts."""
