"""The sweep at about 4M elements on a CPU, and 32M on a GPU."""

from sweep.databases import workloads

WORKLOADS = workloads("large", cpu_elements=1 << 22, gpu_factor=8)
