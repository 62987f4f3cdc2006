"""Turns a task's `requirements` into files that the bundle carries, and that pip and uv both read."""
