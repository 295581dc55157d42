"""The sweep at about 32K elements."""

from sweep.databases import workloads

WORKLOADS = workloads("small", cpu_elements=1 << 15, gpu_factor=1)
