"""PyTorch's side of the executor: memory, devices, CUDA graph pools and the disk cache."""
