"""A bundle as an image: its address, its content hash, and the programs that make it."""
