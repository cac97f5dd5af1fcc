"""The TensorRT back end: networks, their build cache, and running them on torch tensors."""
