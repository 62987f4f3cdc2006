"""What the training operators run on."""
