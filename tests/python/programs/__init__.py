"""Programs that several tests, and tools/kernel_diff.py, compile."""
