"""What operators and sensors of several kinds use."""
