"""How near to the speed of a copy memory-bound kernels run, over many shapes."""
