"""What the gate and the pick of a sweep's best trial run on."""
