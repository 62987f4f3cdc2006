"""Child processes, their output and ports, and the node's own standard output."""
