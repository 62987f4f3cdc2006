"""Ships a job's code as an image, for every back end that runs one."""
