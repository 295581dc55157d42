"""Asserts, ordered effects and control dependencies."""

import subprocess
import sys

import pytest
import torch
from torch._higher_order_ops.effects import _EffectType, _register_effectful_op
from torch._inductor.fx_passes.control_dependencies import preserve_node_ordering
from torch.fx.experimental.proxy_tensor import make_fx

import fusewire
from fusewire import _core
from fusewire._driver.graph_compiler import GraphCompiler
from harness import engines
from harness.checking import check, randn
from harness.marks import needs_gpu

RAISING_ENGINES = pytest.mark.parametrize("engine", ["cpu", "hosted-cuda", "interpreter"])
MESSAGE = 'mass "too" large: 100%d \\ */ ??/ é\n'
logged = []


@torch.library.custom_op("fusewire_test::log", mutates_args=())
def log(x: torch.Tensor, label: str) -> None:
    logged.append((label, x.sum().item()))


log.register_fake(lambda x, label: None)
_register_effectful_op(torch.ops.fusewire_test.log.default, _EffectType.ORDERED)


def compiled(fn, engine):
    return torch.compile(fn, backend=engines.backend(engine), fullgraph=True)


def asserting(x):
    torch._assert_async((x.sum(1) < 50).all(), MESSAGE)
    return x * 2


@RAISING_ENGINES
def test_an_assert_carries_the_users_message(engine):
    fn = compiled(asserting, engine)
    fn(torch.ones(3, 4))
    with pytest.raises(RuntimeError) as raised:
        fn(torch.ones(3, 4) * 20)
    assert MESSAGE in str(raised.value)


def test_an_assert_needs_no_kernel_of_its_own(engine):
    def fn(x):
        torch._assert_async(x.isfinite().all(), "not finite")
        return x.sum()

    assert len(check(engine, fn, randn(50, 40)).kernels) == 1


@RAISING_ENGINES
def test_an_assert_in_a_branch_whose_result_is_unused(engine):
    def fn(flag, x):
        return torch.cond(flag, asserting, lambda x: x + 1, (x,)) * 0

    fn = compiled(fn, engine)
    fn(torch.tensor(False), torch.ones(3, 4) * 20)
    with pytest.raises(RuntimeError, match="too"):
        fn(torch.tensor(True), torch.ones(3, 4) * 20)


@RAISING_ENGINES
@pytest.mark.parametrize(
    "fn",
    [
        lambda x, i: x[i][:2] + 1,
        lambda x, i: x[i].exp()[0].sum(),
        lambda x, i: torch.zeros_like(x[i]),
        lambda x, i: x[:1][i // 6] + 1,
        lambda x, i: x[0].expand(6, 3)[i] + 1,
        lambda x, i: torch.ones_like(x)[i] + x[0],
    ],
)
def test_an_index_is_checked_though_its_element_is_unused(fn, engine):
    fn = compiled(fn, engine)
    fn(randn(6, 3), torch.tensor([0, 1, 2, 3]))
    with pytest.raises(RuntimeError, match="index out of range"):
        fn(randn(6, 3), torch.tensor([0, 1, 2, 6]))


@pytest.mark.parametrize(
    "fn",
    [
        lambda state, i: state.add_(state.new_ones(6, 3)[i] + i[:, None]),
        lambda state, i: (torch._assert_async(i.max() < 6), state.mul_(2)),
        lambda state, i: state.index_fill_(0, i[3:], 9),
    ],
)
def test_a_failed_check_on_a_cpu_leaves_inputs_alone(fn):
    state = randn(4, 3)
    before = state.clone()
    with pytest.raises(RuntimeError):
        compiled(fn, "cpu")(state, torch.tensor([0, 1, 2, 6]))
    assert torch.equal(state, before)


def test_effects_keep_their_order(engine):
    def fn(x):
        log(x.exp(), "first")
        x.add_(1)
        log(x, "second")
        log(x * 0, "third")

    logged.clear()
    compiled(fn, engine)(torch.zeros(3, device=engines.device_of(engine)))
    assert logged == [("first", 3), ("second", 3), ("third", 0)]


@RAISING_ENGINES
def test_an_effect_does_not_overtake_a_failing_assert(engine):
    def fn(x):
        y = asserting(x)
        log(x, "too late")
        return y

    logged.clear()
    with pytest.raises(RuntimeError, match="too"):
        compiled(fn, engine)(torch.ones(3, 4) * 20)
    assert logged == []


def scheduled(fn, x, engine, **after):
    """Compiles the traced `fn`, with each node named in `after` made to follow another."""
    module = make_fx(fn, tracing_mode="fake")(x)
    nodes = {node.name: node for node in module.graph.nodes}
    preserve_node_ordering(module.graph, {nodes[a]: [nodes[b]] for a, b in after.items()})
    compiler = GraphCompiler(_core.Options.parse("default", {}), engines.SERVICES[engine])
    with fusewire.explain() as report:
        results = compiler.compile("inference", module, [x])([x])
    torch.testing.assert_close(results, list(fn(x)))
    return report.to_dict()["graphs"][0]


def test_control_deps_keeps_kernels_apart_and_in_order(engine):
    def fn(x):
        early = x.tanh()
        return x.sin(), x.cos() + early

    x = randn(4000).to(engines.device_of(engine))
    assert len(scheduled(fn, x, engine)["kernels"]) == 1
    graph = scheduled(fn, x, engine, cos="sin")
    assert "sin" in graph["kernels"][0]["name"]
    assert "cos" in graph["kernels"][1]["name"]
    assert [refusal["reason"] for refusal in graph["refusals"]] == ["ordered"]
    assert graph["fallbacks"] == []


def test_control_deps_on_a_view_holds_back_its_readers(engine):
    def fn(x):
        return x.sin(), x.view(40, 100).cos()

    x = randn(4000).to(engines.device_of(engine))
    assert len(scheduled(fn, x, engine, view="sin")["kernels"]) == 2


@needs_gpu
@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "torch._assert_async((x < 5).all(), 'a value is too large'); return x + 1",
            "a value is too large",
        ),
        ("return x[x.long()] + 1", "aten.index.Tensor: index out of range"),
    ],
)
def test_a_failed_check_stops_the_gpu(body, message):
    script = f"""if True:
        import torch
        @torch.compile(backend="fusewire")
        def fn(x): {body}
        print(fn(torch.ones(4, device="cuda")).tolist(), flush=True)
        print(fn(torch.full((4,), 9.0, device="cuda")).tolist())"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.startswith("[2.0, 2.0, 2.0, 2.0]\n")
    assert done.returncode != 0
    assert message in done.stdout + done.stderr
    assert "device-side assert" in done.stderr
