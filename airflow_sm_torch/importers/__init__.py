"""Other launchers' job files, as arguments of `TorchJobOperator`. Reading a file runs no code from it."""
