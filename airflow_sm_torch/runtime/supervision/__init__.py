"""Runs one node's job from start to end, and watches its ranks."""
