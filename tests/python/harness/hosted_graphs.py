"""CUDA graphs without a GPU, and a count of their captures and replays with or without one."""

import contextlib
import weakref
from dataclasses import dataclass, field, replace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from fusewire import _backend, _core
from fusewire._runtime import graph_pool, host
from harness import engines

# These operators would wait for a GPU, which fails under capture.
SYNCHRONIZING = ("aten._local_scalar_dense.default", "aten.histc.default")


class CachingAllocator:
    """It gives a request the first free block of its size, whatever else a test allocates."""

    def __init__(self, allocate):
        self.allocate, self.blocks, self.taken = allocate, {}, set()
        self.peak = 0

    def __call__(self, sizes, strides, dtype):
        fresh = self.allocate(sizes, strides, dtype)
        storage = fresh.untyped_storage()
        if storage.nbytes() == 0 or capturing:
            return fresh
        free = (b for at, b in self.blocks.items() if at not in self.taken)
        block = next((b for b in free if b.nbytes() == storage.nbytes()), storage).fill_(0xFF)
        self.blocks[block.data_ptr()] = block
        self.taken.add(block.data_ptr())
        self.peak = max(self.peak, sum(self.blocks[at].nbytes() for at in self.taken))
        lent = block[:]
        weakref.finalize(lent, self.taken.remove, block.data_ptr())
        return fresh.set_(lent, 0, sizes, strides)

    def by_address(self, tensor):
        """The same elements, without keeping their block from being given out again."""
        block = self.blocks.get(tensor.untyped_storage().data_ptr())
        if block is None:
            return tensor
        return tensor.new_empty(0).set_(
            block, tensor.storage_offset(), tensor.shape, tensor.stride()
        )


allocator = CachingAllocator(engines.poisoned)
gpu_allocator = CachingAllocator(engines.SERVICES["cuda"].allocate_gpu)
capturing = []  # It has an item while a pool is to serve all requests.


class Recorder(TorchDispatchMode):
    """Makes each operator a node that works on the memory of the capture, which it keeps alive."""

    def __init__(self, pool):
        super().__init__()
        self.pool = pool

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if str(op) in SYNCHRONIZING:
            raise RuntimeError("operation not permitted when stream is capturing")
        operands, named = tree_map_only(torch.Tensor, allocator.by_address, (args, kwargs))
        if op._schema.is_mutable and op is not torch.ops.aten.set_.source_Storage:
            _core.add_to_hosted_capture(lambda: op(*operands, **named))
            return kwargs.get("out", args[0]) if op._schema.returns else None
        results = op(*args, **kwargs)
        tensors = [t for t in tree_leaves(results) if isinstance(t, torch.Tensor)]
        self.pool.append([allocator.by_address(t) for t in tensors])
        if op.is_view or "empty" in str(op) or op._schema.is_mutable:
            return results

        def again():
            fresh = [t for t in tree_leaves(op(*operands, **named)) if isinstance(t, torch.Tensor)]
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
            capturing.append(self)
            try:
                outcomes.append(super().run(*given))
            finally:
                capturing.pop()
            return outcomes[-1]

    return Counted


@dataclass
class Graphs:
    """A backend with no checks of memory, since those turn CUDA graphs off."""

    engine: str
    earlier_outcomes: int = field(default_factory=lambda: len(outcomes))
    allocations: int = 0
    recycles: bool = False  # The addresses of small tensors come again only with this.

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
            recycler = gpu_allocator if self.engine == "cuda" else allocator
            return (recycler if self.recycles else services.allocate_gpu)(*layout)

        watched = replace(services, new_pool=new_pool, allocate_gpu=allocate)
        return _backend.compile_with(watched, module, inputs, **settings)

    def compile(self, fn, **settings):
        return torch.compile(fn, backend=self, fullgraph=True, **settings)

    def randn(self, *shape):
        return torch.randn(shape, device=self.device)


@contextlib.contextmanager
def borrowing_everything(engine):
    """Graphs treat small tensors as they do large ones. It yields their backend."""
    on_gpu = engine == "cuda"
    platform = host.gpu_platform(0) if on_gpu else engines.SERVICES[engine].gpu_platform(0)
    _core.limit_graph_memory(platform, 256, 0)
    try:
        yield Graphs(engine, recycles=True)
    finally:
        _core.limit_graph_memory(platform, 24 << 20, 1 << 20)
        gpu_allocator.blocks = {at: gpu_allocator.blocks[at] for at in gpu_allocator.taken}
