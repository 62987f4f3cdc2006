"""Installs a job's requirements on top of the image's packages, which stay as they are."""
