"""What does the model's matrix products: torch or TensorRT."""
