"""A server that runs beside a job: starting it, waiting until it is ready, and stopping it."""
