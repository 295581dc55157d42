"""What a forward keeps for its backward, and the peak of memory."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

import fusewire
from harness import engines
from harness.checking import check, ints, param, randn

MIB = 1 << 20


def saved_by(fn, *args, engine="cpu", **settings):
    """What the compiled forward saves, besides its inputs."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        torch.compile(fn, backend=engines.backend(engine), **settings)(*args)
    given = {t.untyped_storage().data_ptr() for t in args}
    return [t for t in saved if t.untyped_storage().data_ptr() not in given]


def saved_bytes(fn, *args):
    torch.compiler.reset()
    return sum(t.nbytes for t in saved_by(fn, *args))


def peak_of(fn, *args):
    return max(graph["peak_bytes"] for graph in engines.plan(fn, args))


def test_pointwise_work_is_done_again():
    assert saved_by(lambda x: (x * x + 1).square().relu() * x, param(300, 300)) == []


def test_a_step_that_waits_for_the_host_saves_few_tensors():
    def bags(ids, *tables):
        return sum(F.embedding_bag(ids, table, mode="mean") for table in tables).square()

    tables = [param(100, 16) for _ in range(8)]
    assert len(saved_by(bags, ints(0, 100, 64, 4), *tables, engine="hosted-cuda")) <= 2


def test_a_loss_keeps_two_numbers_a_row():
    args = param(64, 1000), ints(0, 1000, 64)
    assert saved_bytes(F.cross_entropy, *args) <= 2 * 64 * 4 + 4
    backward = check("hosted-cuda", F.cross_entropy, *args).graphs[1]
    assert not any("fw::Max" in kernel["code"] for kernel in backward["kernels"])


@pytest.mark.parametrize("dynamic", [False, True])
def test_masks_are_kept_as_bits(dynamic):
    saved = saved_by(lambda x: F.dropout(x, 0.3), param(100, 333), dynamic=dynamic)
    assert [t.nbytes for t in saved] == [(100 * 333 + 31) // 32 * 4]


@pytest.mark.parametrize(
    "build",
    [
        lambda: param(64, 128, dtype=torch.bfloat16),
        lambda: param(37, 1001),
        lambda: param(7, 300, dtype=torch.float64),
        lambda: randn(130, 70).t().requires_grad_(),
    ],
    ids=["aligned", "odd", "double", "transposed"],
)
def test_bits_give_the_mask_back(build, engine):
    x = build().detach().to(engines.device_of(engine)).requires_grad_()
    scale = torch.rand(x.shape[1], dtype=x.dtype, device=x.device) + 1
    y = torch.compile(lambda x: F.dropout(x * scale, 0.5), backend=engines.backend(engine))(x)
    y.backward(torch.ones_like(y))
    torch.testing.assert_close(x.grad, (y != 0) * scale * 2)


def relu_between_matmuls(x, w):
    return (x @ w).relu().sum(0) @ w


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_relu_keeps_its_mask_alone(dynamic, engine):
    args, more = (param(200, 72), param(72, 72)), [(param(33, 72), param(72, 72))]
    check(engine, relu_between_matmuls, *args, more=more * dynamic, dynamic=dynamic)
    assert saved_bytes(relu_between_matmuls, *args) <= 200 * 72 // 8 + 72 * 4


def test_positions_of_maxima_are_kept_narrow(engine):
    def fn(x):
        return F.max_pool2d(x, 3, 2, 1)

    check(engine, fn, param(2, 8, 40, 40))
    # With many threads, a small image is cheaper to pool again than its positions are to save.
    saved = saved_by(fn, param(8, 32, 80, 80), dynamic=False)
    assert [t.dtype for t in saved] == [torch.int16]


def mlp(x, *weights):
    for w in weights:
        x = F.gelu(x @ w)
    return x


def mlp_arguments():
    return param(512, 32), *((randn(32, 32) / 4).requires_grad_() for _ in range(8))


def test_a_checkpoint_keeps_its_inputs_alone():
    def fn(*args):
        return checkpoint(mlp, *args, use_reentrant=False)

    assert saved_by(fn, *mlp_arguments()) == []
    check("cpu", fn, *mlp_arguments())


def test_a_selective_checkpoint_keeps_what_its_policy_names():
    def policy(_context, op, *_args, **_kwargs):
        is_matmul = op is torch.ops.aten.mm.default
        return CheckpointPolicy.MUST_SAVE if is_matmul else CheckpointPolicy.PREFER_RECOMPUTE

    def fn(*args):
        contexts = functools.partial(create_selective_checkpoint_contexts, policy)
        return checkpoint(mlp, *args, use_reentrant=False, context_fn=contexts)

    assert len(saved_by(fn, *mlp_arguments())) == 8


@pytest.mark.parametrize("budget", [0.0, 0.2, 0.5, 0.8])
def test_a_budget_bounds_what_is_saved(budget):
    fastest = saved_bytes(mlp, *mlp_arguments())
    with torch._functorch.config.patch(activation_memory_budget=budget):
        assert budget - 0.15 <= saved_bytes(mlp, *mlp_arguments()) / fastest <= budget
        check("cpu", mlp, *mlp_arguments())


def test_a_budget_above_one_is_an_error():
    with (
        torch._functorch.config.patch(activation_memory_budget=1.5),
        pytest.raises(Exception, match="between 0 and 1"),
    ):
        saved_by(mlp, *mlp_arguments())


def test_nothing_is_recomputed_from_an_input_that_the_forward_changes(engine):
    def fn(x, state):
        y = (x * (state * 2)).sin()
        state.add_(1)
        return y

    check(engine, fn, param(50, 50), randn(50, 50))


def test_compiled_autograd_can_run_the_backward():
    def fn(x, w, y):
        return F.cross_entropy((x @ w).relu(), y)

    x, w, y = param(64, 48), param(48, 80), ints(0, 80, 64)
    wanted = torch.autograd.grad(fn(x, w, y), (x, w))
    loss = torch.compile(fn, backend=engines.backend("cpu"))(x, w, y)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend=engines.backend("cpu"))):
        loss.backward()
    torch.testing.assert_close((x.grad, w.grad), wanted)


def test_a_result_takes_the_place_of_its_dying_input():
    x, w = torch.empty(4096, 1024), torch.empty(1024, 1024)
    assert peak_of(lambda x, w: (x @ w).softmax(1).tanh(), x, w) == 16 * MIB


def test_a_saved_tensor_is_overwritten_only_by_the_last_backward(engine):
    def fn(x, w):
        return (x @ w).sin()

    x, w = (t.detach().to(engines.device_of(engine)).requires_grad_() for t in (param(50, 50),) * 2)
    wanted = torch.autograd.grad(fn(x, w).sum(), (x, w))
    with fusewire.explain() as report:
        total = torch.compile(fn, backend=engines.backend(engine))(x, w).sum()
        for retains in (True, True, False):
            torch.testing.assert_close(
                torch.autograd.grad(total, (x, w), retain_graph=retains), wanted
            )
    assert report.to_dict()["graphs"][1]["peak_bytes"] == 3 * 50 * 50 * 4


def test_a_saved_tensor_that_a_hook_holds_is_left_alone():
    kept = []
    x, w = param(50, 50), param(50, 50)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: kept.append((t.untyped_storage(), t.clone())) or t, lambda t: t
    ):
        total = torch.compile(lambda x, w: (x @ w).sin(), backend=engines.backend("cpu"))(
            x, w
        ).sum()
    total.backward()
    for storage, before in kept:
        assert torch.equal(torch.empty(0).set_(storage), before.flatten())


class FromNumpy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, array):
        return torch.from_numpy(array)

    @staticmethod
    def backward(ctx, gradient):
        return gradient, None


@pytest.mark.parametrize("holder", ["nothing", "caller", "numpy"])
def test_a_saved_activation_of_an_earlier_graph_is_overwritten_if_nothing_holds_it(holder):
    leaf = param(64, 64)
    array = leaf.detach().numpy().copy()
    activation = FromNumpy.apply(leaf, array) if holder == "numpy" else leaf * 1
    address, addresses = activation.data_ptr(), []
    activation.register_hook(lambda gradient: addresses.append(gradient.data_ptr()))
    loss = torch.compile(lambda x: x.sin().sum(), backend=engines.backend("cpu"))(activation)
    if holder != "caller":
        del activation
    loss.backward()
    torch.testing.assert_close(leaf.grad, leaf.detach().cos())
    assert (addresses == [address]) == (holder == "nothing")
    assert (array == leaf.detach().numpy()).all()


def test_branches_run_one_after_another():
    def fn(x, ups, downs):
        wide = [x @ up for up in ups]
        return [h @ down for h, down in zip(wide, downs, strict=True)]

    ups, downs = ([torch.empty(*shape) for _ in range(8)] for shape in ((8, 4096), (4096, 8)))
    assert peak_of(fn, torch.empty(1024, 8), ups, downs) < 17 * MIB


def test_a_sum_of_many_matmuls_does_not_hold_them_all():
    def fn(x, weights):
        return sum(x @ w for w in weights)

    x, weights = torch.empty(32768, 8), [torch.empty(8, 1024) for _ in range(16)]
    (graph,) = engines.plan(fn, (x, weights))
    assert graph["peak_bytes"] <= 4 * 128 * MIB
    assert "memory" in [refusal["reason"] for refusal in graph["refusals"]]


@pytest.mark.parametrize("waiting_for_a_matmul", [(), (2, 7)])
def test_what_each_layer_makes_of_one_input_is_not_made_all_at_once(waiting_for_a_matmul):
    def fn(x, w, pattern, small):
        for layer in range(9):
            low, high = torch.full((), layer), torch.full((), layer + 1.0)
            bias = torch.where(pattern.sin().erf() > layer / 9, low, high)
            if layer in waiting_for_a_matmul:
                bias = pattern.tanh() * (small @ small).sum()
            x = torch.addmm(bias, x, w)
        return x

    args = [torch.empty(shape) for shape in ((8192, 1024), (1024, 1024), (8192, 1024), (8, 8))]
    unfused = 96 * MIB
    assert peak_of(fn, *args) <= 1.25 * unfused + 32 * MIB


def test_many_mutated_views_count_their_buffer_once(engine):
    def fn(x, w):
        whole = x @ w
        for part in whole.chunk(8):
            part.mul_(2).add_(1)
        return whole

    outcome = check(engine, fn, randn(256, 16), randn(16, 256))
    assert outcome.graphs[0]["peak_bytes"] == 256 * 256 * 4


def test_a_pack_does_not_raise_the_peak():
    def fn(x, weights):
        for w in weights:
            x = x @ w.to(x.dtype)
        return x

    weights = [torch.empty(2048, 2048) for _ in range(8)]
    assert peak_of(fn, torch.empty(4, 2048, dtype=torch.bfloat16), weights) < 9 * MIB


@pytest.mark.parametrize("is_summed", [False, True])
def test_a_few_gathered_elements_do_not_keep_a_buffer_from_being_overwritten(is_summed, engine):
    def fn(x, w, targets):
        logits = x @ w
        largest = logits.amax(-1, keepdim=True)
        picked = logits.gather(-1, targets) - largest
        return (logits - largest) @ w.t(), picked.sum() if is_summed else picked

    x, w, targets = randn(1030, 2), randn(2, 4100), torch.randint(4100, (1030, 1))
    assert check(engine, fn, x, w, targets).graphs[0]["peak_bytes"] < 1.1 * 1030 * 4100 * 4
