"""Memory that is not ours to overwrite, and inputs that lie otherwise than in tracing."""

import logging

import pytest
import torch
from torch.testing import assert_close

from harness import engines
from harness.checking import check, ints, observe, param, randn
from harness.placements import PLACEMENTS, agrees, update


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("first", PLACEMENTS)
def test_later_calls_alias_otherwise(first, dynamic):
    compiled = torch.compile(update, backend=engines.backend("interpreter"), dynamic=dynamic)
    for name in (first, *PLACEMENTS):
        agrees(compiled, update, PLACEMENTS[name])


def test_overlap_on_each_engine(engine):
    compiled = torch.compile(update, backend=engines.backend(engine))
    for place in PLACEMENTS.values():
        agrees(compiled, update, place, engines.device_of(engine))


def test_overlap_in_training():
    def gradient(fn, place):
        leaf = torch.arange(64.0, requires_grad=True)
        return torch.autograd.grad(fn(*place(leaf * 1)).square().sum(), leaf)

    compiled = torch.compile(update, backend=engines.backend("interpreter"))
    for place in PLACEMENTS.values():
        assert_close(gradient(compiled, place), gradient(update, place))


def test_storages_that_only_share_memory():
    def place(buffer):
        return torch.from_numpy(buffer.numpy()[:12]), torch.from_numpy(buffer.numpy()[4:16])

    agrees(torch.compile(update, backend="fusewire"), update, place)


def test_complex_inputs_overlap_later():
    compiled = torch.compile(update, backend="fusewire")
    for name in ("apart", "overlapping"):
        agrees(compiled, update, lambda b, name=name: PLACEMENTS[name](b.to(torch.complex64)))


@pytest.mark.parametrize("start, runs_eagerly", [(4, False), (2, True)])
def test_columns_of_one_matrix(start, runs_eagerly, caplog):
    compiled = torch.compile(update, backend=engines.backend("interpreter"))
    agrees(compiled, update, lambda b: (b.view(8, 8)[:, :4], b.clone().view(8, 8)[:, 4:]))
    with caplog.at_level(logging.INFO, "fusewire"):
        logging.getLogger("fusewire").addHandler(caplog.handler)
        agrees(compiled, update, lambda b: (b.view(8, 8)[:, :4], b.view(8, 8)[:, start:][:, :4]))
        logging.getLogger("fusewire").removeHandler(caplog.handler)
    assert ("runs eagerly" in caplog.text) == runs_eagerly


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x.as_strided((2,), (1,), 9) + 1,
        lambda x: x.as_strided((2,), (1,), 9).add_(1) * 2,
        lambda x: x.as_strided((2,), (3,)) + 1,
        lambda x: x.add_(1)[2:5],
        lambda x: x[1:].mul_(2).view(1, -1),
        lambda x: x.mul_(2).as_strided((2,), (1,), 9) + 1,
        lambda x: x[1:].mul_(2).as_strided((20,), (1,), 1) + 1,
        lambda x: x.copy_(x.flip(0)).as_strided((20,), (1,), 1) + 1,
    ],
    ids=[
        "read",
        "write",
        "relative",
        "view of a mutated input",
        "mutated view",
        "read of an update",
        "around an updated part",
        "around a copy",
    ],
)
def test_later_calls_at_other_offsets(fn, dynamic):
    compiled = torch.compile(fn, backend=engines.backend("interpreter"), dynamic=dynamic)
    for start in (2, 4, 0, 2):
        agrees(compiled, fn, lambda b, start=start: (b[start : start + 12],))


@pytest.mark.parametrize("dynamic", [False, True])
def test_as_strided_reaches_beside_its_input(engine, dynamic):
    def fn(x):
        return x.as_strided((2,), (1,), 10) + 1

    for start in (14, 0, 6):
        torch.compiler.reset()
        compiled = torch.compile(fn, backend=engines.backend(engine), dynamic=dynamic)
        agrees(compiled, fn, lambda b, at=start: (b[at : at + 8],), engines.device_of(engine))


def test_an_updated_input_that_fills_its_storage_only_at_first():
    def fn(x):
        window = x.as_strided((2,), (1,), 9)
        return x.mul_(2)[:2] + window

    check("interpreter", fn, randn(12))
    compiled = torch.compile(fn, backend=engines.backend("interpreter"))
    for place in (lambda b: (b[:12].clone(),), lambda b: (b[3:15],), lambda b: (b[:12],)):
        agrees(compiled, fn, place)


def test_an_activation_and_its_view_are_updated_after_a_graph_break():
    def fn(x):
        turned, flat = x.mT, x.view(-1)
        torch._dynamo.graph_break()
        turned.mul_(2)
        x.add_(1)
        return turned.relu_(), x.sum(1), flat[None][::2]

    def gradient(fn):
        leaf = torch.arange(12.0).view(3, 4).sub(5).requires_grad_()
        return torch.autograd.grad(sum(y.square().sum() for y in fn(leaf * 1)), leaf)

    assert_close(gradient(torch.compile(fn, backend="fusewire")), gradient(fn))


@pytest.mark.parametrize("size, step", [(2, 3), (3, 3), (4, 5)])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_write_through_unfold(size, step, requires_grad):
    def fn(x):
        y = x * 2
        y[1:].unfold(1, size, step)[..., 1:].mul_(3)
        return y.sin()

    x = randn(4, 15).requires_grad_(requires_grad)
    compiled = torch.compile(fn, backend="fusewire", fullgraph=True)
    assert_close(observe(compiled, [x], "cpu"), observe(fn, [x], "cpu"))


def test_filling_windows_that_overlap():
    def fn(x):
        y = x * 2
        y.unfold(0, 3, 1)[1:4].fill_(1)
        return y

    agrees(torch.compile(fn, backend="fusewire", fullgraph=True), fn, lambda buffer: (buffer,))


def test_reading_through_unfold_is_compiled():
    check("interpreter", lambda x: (x * 2).relu_().unfold(1, 2, 3).sum(2), param(4, 15))


KEPT = []


@torch.library.custom_op("fusewire_tests::keeping", mutates_args=())
def keeping(x: torch.Tensor) -> torch.Tensor:
    result = x + 1
    KEPT.extend((tensor, tensor.clone()) for tensor in (x, result))
    return result


keeping.register_fake(torch.empty_like)


def test_tensors_that_a_custom_operator_keeps(engine):
    def fn(x, w, at):
        given = x @ w
        taken = keeping(given)
        changed = taken.index_add(0, at, x[:2]), given.index_copy(0, at[:1], taken[:1])
        return changed, torch.addmm(keeping(x), x, w)

    KEPT.clear()
    args = randn(40, 40), randn(40, 40), ints(0, 40, 2)
    check(engine, fn, *args, fallbacks=["fusewire_tests.keeping.default"])
    assert_close(*zip(*KEPT, strict=True))


def test_a_lazy_clone_is_copied_only_if_it_is_written(engine):
    original = torch.arange(24.0, device=engines.device_of(engine))
    compiled = torch.compile(update, backend=engines.backend(engine))
    compiled(original.clone()[4:16], original.clone()[:12])
    state, window = original._lazy_clone()[4:16], original._lazy_clone()[:12]
    assert_close(compiled(state, window), update(original[4:16].clone(), original[:12].clone()))
    assert [torch._C._is_cow_tensor(t) for t in (state, window)] == [False, True]
    assert original.tolist() == list(range(24))


def test_on_a_gpu_the_backward_leaves_a_callers_activation_alone():
    """Another stream may still read it, which only the allocator knows."""
    compiled = torch.compile(lambda a: a.sin(), backend=engines.backend("hosted-cuda"))
    memory = torch.randn(4000)

    class Borrowing(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            made = x * 2
            context.address = made.data_ptr()
            return made

        @staticmethod
        def backward(context, gradient):
            assert gradient.data_ptr() != context.address
            return gradient * 2

    for _ in range(3):
        compiled(Borrowing.apply(memory.requires_grad_())).backward(torch.ones(4000))


def test_overlapping_inputs_beside_an_operator_with_an_effect():
    def fn(a, b):
        a.mul_(2)
        return torch.linalg.solve(torch.diag(b[:4] + 1), a[:4])

    agrees(torch.compile(fn, backend="fusewire"), fn, PLACEMENTS["overlapping"])


def test_parts_of_an_activation_that_are_only_read_stay_compiled():
    def fn(x, w):
        (q, k, v), h = (x @ w).chunk(3, -1), x * 1.5
        torch._dynamo.graph_break()
        h += (q * k).sigmoid() * v
        return h.sin()

    outcome = check("interpreter", fn, param(7, 4), param(4, 12), fullgraph=False)
    assert [graph["kind"] for graph in outcome.graphs].count("forward") == 2
