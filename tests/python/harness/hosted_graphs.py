"""CUDA graphs without a GPU, and a count of their captures and replays with or without one."""

import contextlib
from dataclasses import dataclass, field, replace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fusewire import _backend, _core
from fusewire._runtime import graph_pool
from harness import engines

# These operators would wait for a GPU, which fails under capture.
SYNCHRONIZING = ("aten._local_scalar_dense.default", "aten.histc.default")


class Recorder(TorchDispatchMode):
    """Makes each operator a node that works on the memory of the capture, which it keeps alive."""

    def __init__(self, pool):
        super().__init__()
        self.pool = pool

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if str(op) in SYNCHRONIZING:
            raise RuntimeError("operation not permitted when stream is capturing")
        if op._schema.is_mutable and op is not torch.ops.aten.set_.source_Storage:
            _core.add_to_hosted_capture(lambda: op(*args, **kwargs))
            return args[0] if op._schema.returns else None
        results = op(*args, **kwargs)
        tensors = [t for t in tree_leaves(results) if isinstance(t, torch.Tensor)]
        self.pool.append(tensors)
        if op.is_view or "empty" in str(op) or op._schema.is_mutable:
            return results

        def again():
            fresh = [t for t in tree_leaves(op(*args, **kwargs)) if isinstance(t, torch.Tensor)]
            for tensor, value in zip(tensors, fresh, strict=True):
                tensor.copy_(value)

        _core.add_to_hosted_capture(again)
        return results


class HostedPool:
    def __init__(self, _device, _stream):
        self.tensors = []

    def run(self, _calls_libraries, work):
        try:
            with Recorder(self.tensors):
                work()
        except _core.InternalError:
            raise
        except RuntimeError:
            return graph_pool.Outcome.FAILED
        return graph_pool.Outcome.DONE


# The outcome of every attempt to capture. A pool serves whichever graphs come while it lives.
outcomes = []


def counted(pool_type):
    class Counted(pool_type):
        def run(self, *given):
            outcomes.append(super().run(*given))
            return outcomes[-1]

    return Counted


@dataclass
class Graphs:
    """A backend with no checks of memory, since those turn CUDA graphs off."""

    engine: str
    earlier_outcomes: int = field(default_factory=lambda: len(outcomes))
    allocations: int = 0

    @property
    def device(self):
        return engines.device_of(self.engine)

    @property
    def captures(self):
        return outcomes[self.earlier_outcomes :].count(graph_pool.Outcome.DONE)

    @property
    def failures(self):
        return outcomes[self.earlier_outcomes :].count(graph_pool.Outcome.FAILED)

    @contextlib.contextmanager
    def allocating_at_most(self, most):
        """A replay allocates only its results, where a plain run does so for every kernel."""
        before = self.allocations
        yield
        assert self.allocations - before <= most

    def __call__(self, module, inputs, **settings):
        services = engines.SERVICES[self.engine]
        new_pool = counted(graph_pool.GraphPool if self.engine == "cuda" else HostedPool)

        def allocate(*layout):
            self.allocations += 1
            return services.allocate_gpu(*layout)

        watched = replace(services, new_pool=new_pool, allocate_gpu=allocate)
        return _backend.compile_with(watched, module, inputs, **settings)

    def compile(self, fn, **settings):
        return torch.compile(fn, backend=self, fullgraph=True, **settings)

    def randn(self, *shape):
        return torch.randn(shape, device=self.device)
