"""Collectives in compiled graphs give eager's results, on real processes."""

import random
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as fc
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

import fusewire
from fusewire._importer import collectives
from harness import engines
from harness.marks import needs_gpu
from harness.rank_processes import on_ranks

raw = torch.ops._c10d_functional
wait = fc.wait_tensor
BUCKETS = {"bucket_collectives": True}


def world():
    return dist.group.WORLD


def summed(x, op="sum"):
    return wait(fc.all_reduce(x, op, world()))


def gathered(x):
    return wait(raw.all_gather_into_tensor(x.contiguous(), world().size(), world().group_name))


def scattered(x):
    return wait(
        raw.reduce_scatter_tensor(x.contiguous(), "sum", world().size(), world().group_name)
    )


def every_kind(x, y):
    exchanged = fc.all_to_all_single(x * 2, None, None, world())
    told = fc.broadcast(y + 1, 0, world())
    return summed(x), summed(x + y, "max"), gathered(y) * 2, scattered(x), exchanged + told


def coalesced(x, y):
    a, b = fc.all_reduce_coalesced([x, y[0] * 2], "sum", world())
    c, d = fc.all_gather_into_tensor_coalesced([x + 1, y], world())
    e, f = fc.reduce_scatter_tensor_coalesced([x, y * 3], "sum", [0, 0], world())
    return a + b, c * d, e - f


def in_place(x, y):
    dist.all_reduce(x)
    whole, part = y.new_empty(world().size() * 12, 12), y.new_empty(12 // world().size(), 12)
    dist.all_gather_into_tensor(whole, y)
    dist.reduce_scatter_tensor(part, x)
    return whole + 1, part


def raw_in_place(x, y):
    name, z, whole = world().group_name, y * 2, y.new_empty(world().size() * 12, 12)
    raw.all_reduce_(x, "sum", name)
    raw.broadcast_(z, 0, name)
    raw.all_gather_into_tensor_out(y, world().size(), name, out=whole)
    pair = raw.all_reduce_coalesced_([y + 1, y + 2], "sum", name)
    return wait(x) + wait(z), wait(whole), wait(pair[0]) * wait(pair[1])


def inputs_change_afterwards(x, y):
    first, second = gathered(x), summed(y)
    x.add_(1)
    y[:2].zero_()
    return first * 2, second + x


def operands_live_on(x, y):
    product = x @ y
    return summed(product) + product, summed(summed(y @ x).t()), summed((x @ x)[1:])


def awkward_tensors(x, y):
    halves = [summed(x.bfloat16()), summed(y.long()), summed(x.half()), summed(y.bfloat16())]
    return summed(x.sum()), summed(y[:0]), summed(x[0].expand(3, 12)), gathered(y.t()), *halves


def results_unused_or_unawaited(x, y):
    summed(y)
    return raw.all_reduce(x + 1, "sum", world().group_name), y * 2


def complex_numbers(x, y):
    return torch.view_as_real(summed(torch.complex(x, y))).sum(-1) + summed(x)


def sizes_from_data(x, y):
    mine = (x[: world().size(), 0].abs() % 3).long()
    theirs = fc.all_to_all_single(mine, None, None, world())
    sent, received = mine.tolist(), theirs.tolist()
    for size in (*sent, *received):
        torch._check(size >= 0)
    rows = torch.ones(sum(sent), 1, device=x.device) * y[0]
    return fc.all_to_all_single(rows, received, sent, world()) + 1


def in_a_branch(x, y):
    name = world().group_name

    def yes(x):
        return wait(raw.all_reduce(x, "sum", name)) + 1

    return torch.cond(summed(x.abs().sum()) > 0, yes, lambda x: x * 2, (x,)) + summed(y)


def into_views_of_one_buffer(x, y):
    flat = x.new_empty(8, 256, 12, 12)
    for place in range(8):
        flat[place].copy_(x @ (y + place))
    return summed(flat).mean(1)


PROGRAMS = [
    every_kind,
    coalesced,
    in_place,
    raw_in_place,
    inputs_change_afterwards,
    operands_live_on,
    awkward_tensors,
    results_unused_or_unawaited,
    complex_numbers,
    sizes_from_data,
    in_a_branch,
    into_views_of_one_buffer,
]


def whole_numbers(*shape, device="cpu"):
    """Values whose sums are exact in any order."""
    return torch.randint(-4, 5, shape, device=device).float()


def against_eager(fn, args, engine="cpu", **settings):
    """Returns the graphs of the report."""
    backend = "fusewire" if engine == "cuda" else engines.backend(engine)
    compiled = torch.compile(fn, backend=backend, fullgraph=True, **settings)
    with fusewire.explain() as report:
        for _ in range(5 if engine == "cuda" else 1):
            results = []
            for each in (fn, compiled):
                copies = [x.detach().clone().requires_grad_(x.requires_grad) for x in args]
                outputs = tree_map_only(torch.Tensor, wait, each(*copies))
                leaves = [x for x in copies if x.requires_grad]
                results.append((outputs, copies, leaves and torch.autograd.grad(outputs, leaves)))
            assert_close(*results, msg=lambda text: f"{fn.__name__}: {text}")
    return report.to_dict()["graphs"]


def run_programs(engine, settings):
    torch.manual_seed(dist.get_rank())
    torch._dynamo.config.capture_scalar_outputs = True
    device, found = engines.device_of(engine), {}
    for fn in PROGRAMS:
        args = whole_numbers(2, 12, 12, device=device)
        (found[fn.__name__],) = against_eager(fn, args, engine, **settings)
    return found


@pytest.mark.parametrize(
    ("engine", "size", "settings"),
    [
        ("cpu", 3, {}),
        pytest.param("hosted-cuda", 2, {}, marks=pytest.mark.long),
        pytest.param("cuda", 1, {}, marks=needs_gpu, id="gpu"),
        pytest.param("cuda", 1, {"mode": "reduce-overhead"}, marks=needs_gpu, id="gpu-replayed"),
    ],
)
def test_programs(engine, size, settings):
    graphs = on_ranks(size, run_programs, engine, settings, device=engines.device_of(engine))[0]
    kinds = {sent["kind"] for sent in graphs["every_kind"]["collectives"]}
    assert kinds == {"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast"}
    assert [sent["tensors"] for sent in graphs["coalesced"]["collectives"]] == [2, 2, 2]
    assert [name for name, graph in graphs.items() if graph["fallbacks"]] == ["complex_numbers"]
    updates = [
        buffer["updates"] for buffer in graphs["into_views_of_one_buffer"]["updated_buffers"]
    ]
    assert updates == [9]


def run_with_pending_inputs():
    def fn(x, y):
        return (y @ y).sin() + x

    x, y = whole_numbers(2, 512, 512)
    compiled = torch.compile(fn, backend=engines.backend("cpu"))
    for _ in range(3):
        assert_close(compiled(fc.all_reduce(x, "sum", world()), y), fn(summed(x), y))
    return torch._C._distributed_c10d._get_work_registry_size()


def test_an_input_may_be_in_flight():
    assert on_ranks(2, run_with_pending_inputs) == [0, 0]


def run_dtensors():
    mesh = init_device_mesh("cpu", (world().size(),))

    def fn(parts, weight):
        flat = DTensor.from_local(parts.new_zeros(8, 256, 256), mesh, [Partial()])
        weight = DTensor.from_local(weight, mesh, [Shard(0)])
        local = flat.to_local()
        for place in range(8):
            local[place].add_(parts[place] @ parts[place])
        total = DTensor.from_local(local, mesh, [Partial()]).redistribute(mesh, [Replicate()])
        turned = weight.redistribute(mesh, [Shard(1)])
        small = [DTensor.from_local(parts[i, 0], mesh, [Partial()]).full_tensor() for i in range(3)]
        return total.to_local() + 1, turned.full_tensor() @ parts[0], sum(small), parts @ parts

    torch.manual_seed(dist.get_rank())
    args = whole_numbers(8, 256, 256), whole_numbers(128, 256)
    return against_eager(fn, args, options=BUCKETS)[0]


def test_dtensors_overlap_share_buckets_and_change_views():
    graph = on_ranks(2, run_dtensors)[0]
    assert any(sent["hidden_seconds"] > 0 for sent in graph["collectives"])
    assert any(sent["tensors"] == 3 for sent in graph["collectives"])
    assert any(buffer["updates"] >= 8 for buffer in graph["updated_buffers"])


def random_program(seed):
    """A program whose collectives are as large on every rank, but whose other work is not."""
    pick = random.Random(seed)
    steps = [(pick.randrange(8), pick.random(), pick.random()) for _ in range(pick.randint(10, 24))]

    def fn(x, own):
        values = [x, x * 2]
        for kind, first, second in steps:
            a, b = (values[int(share * len(values))] for share in (first, second))
            if kind == 0:
                values.append(summed(a))
            elif kind == 1:
                values.append(summed(a[0]) + b)
            elif kind == 2:
                values.append(gathered(a[: 64 // world().size()]))
            elif kind == 3:
                values.append(scattered(a).repeat(world().size(), 1) - b)
            elif kind == 4:
                values.append((a @ b) % 5)
            elif kind == 5:
                values.append((own @ a).sum(0) % 7 + b)
            elif kind == 6:
                values.append(a.index_fill(0, torch.arange(3), 1))
            else:
                values.append(summed(torch.stack([a, b]).repeat(16, 1, 1))[1] % 3)
        x.add_(1)
        return values[len(values) // 2 :]

    return fn


def calls_of_collectives(calls):
    def noting(name):
        start = collectives.STARTS[name]

        def run(tensors, *rest):
            calls.append((name, [tuple(tensor.shape) for tensor in tensors]))
            return start(tensors, *rest)

        run.__name__ = start.__name__
        return run

    return mock.patch.dict(collectives.STARTS, {name: noting(name) for name in collectives.STARTS})


def run_random_programs(seeds):
    rank, calls = dist.get_rank(), []
    torch.manual_seed(rank)
    with calls_of_collectives(calls):
        for seed in seeds:
            torch.compiler.reset()
            args = whole_numbers(64, 64), whole_numbers([3000, 0, 1, 7][(rank + seed) % 4], 64)
            options = BUCKETS | {"overlap_mib": rank / 4, "fusion": (rank + seed) % 3 > 0}
            against_eager(random_program(seed), args, options=options, dynamic=seed % 5 == rank)
    return calls


def test_ranks_of_different_shapes_make_the_same_calls(request):
    first, second = on_ranks(2, run_random_programs, range(request.config.getoption("--networks")))
    assert first == second
    assert any(len(shapes) > 1 for _, shapes in first)


def run_growing_sizes():
    """Only one rank's sizes are symbolic."""
    calls = []
    compiled = torch.compile(
        lambda x: summed(x + 1) * summed(x * 2),
        backend="fusewire",
        dynamic=dist.get_rank() == 0,
        options=BUCKETS,
    )
    with calls_of_collectives(calls):
        for size in (8, 1 << 20, 16):
            assert_close(compiled(torch.ones(size)), torch.full((size,), 16.0))
    return [len(shapes) for _, shapes in calls]


def test_a_symbolic_size_is_bucketed_only_while_it_is_small():
    assert on_ranks(2, run_growing_sizes) == [[2, 1, 1, 2]] * 2


def run_checkpoints():
    def block(x, w):
        return gathered((x @ w).sum(0, keepdim=True)).sin()

    def fn(x, w):
        first = checkpoint(block, x, w, use_reentrant=False)
        last = checkpoint(lambda w: gathered(w[:1] * 2), w, use_reentrant=False)
        return (first.cos() * x[:, None]).sum() + (last * x[:, None]).exp().sum()

    torch.manual_seed(dist.get_rank())
    x, w = torch.randn([2, 5000][dist.get_rank()], 8).double() / 9, torch.randn(8, 8).double()
    graphs = against_eager(fn, (x.requires_grad_(), w.requires_grad_()))
    return [[(sent["kind"], sent["tensors"]) for sent in graph["collectives"]] for graph in graphs]


def test_ranks_agree_on_what_a_checkpoint_repeats():
    first, second = on_ranks(2, run_checkpoints)
    assert first == second
    assert "all_gather" in [kind for kind, _ in first[1]]


class Logged(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        summed(gradient.sum(0))
        return gradient


def run_beside_an_eager_rank(seeds):
    def repeats_and_trains(x, w):
        first, second = summed(x + 1), summed(x + 1)
        summed(x * 3)
        whole = fc.all_gather_tensor_autograd(w * 2, 0, world())
        other = fc.all_gather_tensor_autograd(w + 1, 0, world())
        return [(first @ whole).sum() + Logged.apply(second @ other).square().sum()]

    def results(fn, *args):
        torch.compiler.reset()
        outputs = (torch.compile(fn, backend="fusewire") if dist.get_rank() else fn)(*args)
        leaves = [x for x in args if x.requires_grad]
        return outputs, leaves and torch.autograd.grad(outputs, leaves)

    torch.manual_seed(dist.get_rank())
    programs = [
        (random_program(seed), whole_numbers(64, 64), whole_numbers(3, 64)) for seed in seeds
    ]
    programs.append((repeats_and_trains, whole_numbers(3, 8), whole_numbers(4, 8).requires_grad_()))
    for fn, *args in programs:
        got = results(fn, *(x.detach().clone().requires_grad_(x.requires_grad) for x in args))
        outputs = fn(*args)
        assert_close(got, (outputs, got[1] and torch.autograd.grad(outputs, args[1])))


def test_by_default_a_rank_makes_eagers_calls():
    assert on_ranks(2, run_beside_an_eager_rank, range(4)) == [None] * 2
