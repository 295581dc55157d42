"""Makes PyTorch's traces agree with eager, and finds those that cannot."""
