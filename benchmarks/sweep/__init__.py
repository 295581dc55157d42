"""Every operator and module of PyTorch's test databases, as suites for race.py."""
