"""Plans for a GPU at full size, with nothing computed."""

import torch

from harness import engines
from harness.checking import Outcome
from workload import Target


class GpuSized(Target):
    """The sizes and the dtype that a benchmark has on a GPU, in host memory that is not touched."""

    dtype = torch.bfloat16

    def pick(self, gpu, cpu):
        return gpu

    def randn(self, *shape, grad=False):
        return torch.empty(shape, dtype=self.dtype, requires_grad=grad)


def schedule(fn, *args, target="h100", **settings):
    """The report for a GPU, with the assembler's count of registers."""
    return Outcome(engines.plan(fn, args, target, **settings))
