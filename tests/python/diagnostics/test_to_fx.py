"""The scheduled program as an FX module gives what the compiled function gives."""

import pytest
import torch
from torch.testing import assert_close

import fusewire
from harness import engines
from harness.checking import randn


def scheduled(engine, fn, *args, **settings):
    with fusewire.explain() as report:
        torch.compile(fn, backend=engines.backend(engine), fullgraph=True, **settings)(*args)
    return report.to_fx(0), report.to_dict()["graphs"][0]


def on(engine, *tensors):
    return [tensor.to(engines.device_of(engine)) for tensor in tensors]


def test_each_launch_is_a_call(engine):
    def fn(x, w):
        hidden = torch.cat([x.sin(), x.t().cos()]) @ w
        picked = hidden.index_fill(0, torch.tensor([1, 3], device=x.device), 0)
        return picked.softmax(1), hidden.median(1).values[2:], x[:0] + 1

    args = on(engine, randn(64, 64), randn(64, 40))
    module, graph = scheduled(engine, fn, *args)
    targets = [getattr(node.target, "__name__", "") for node in module.graph.nodes]
    assert [name for name in targets if name.startswith("fw_")] == [
        kernel["name"] for kernel in graph["kernels"]
    ]
    assert "aten_mm_default" in targets
    for run in (module, torch.fx.Interpreter(module).run):
        assert_close(run(*args), fn(*args), rtol=1e-4, atol=1e-4)


def test_inputs_are_changed_in_place(engine):
    def fn(state, x):
        state[:4].add_(x)
        return state * 2

    state, x = on(engine, randn(16, 8), randn(4, 8))
    module, _ = scheduled(engine, fn, state.clone(), x)
    twin = state.clone()
    assert_close((*module(state, x), state), (fn(twin, x), twin))


def test_branches_are_submodules(engine):
    def fn(x):
        def yes(x):
            return torch.cond(x.mean() > 1, torch.sin, torch.cos, (x * 2,))

        return torch.cond(x.sum() > 0, yes, lambda x: x.softmax(1), (x + 1,)).t() - 1

    (x,) = on(engine, torch.rand(5, 7))
    module, _ = scheduled(engine, fn, x)
    assert len(module.graph.find_nodes(op="call_function", target=torch.ops.higher_order.cond)) == 1
    assert sum(isinstance(inner, torch.fx.GraphModule) for inner in module.modules()) == 5
    for given in (x, x - 1.25, x - 5):
        assert_close(module(given), (fn(given),))


def test_sizes_may_be_symbolic_or_come_from_data():
    def fn(x):
        return x[x > 0].exp() + x.shape[0]

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        module, _ = scheduled("cpu", fn, randn(9), dynamic=True)
    x = randn(300)
    assert_close(module(300, x), (fn(x),))


def test_wrong_arguments_are_named():
    module, _ = scheduled("cpu", torch.sin, randn(4))
    with pytest.raises(RuntimeError, match=r"f32\[5\], which differs"):
        module(randn(5))
    with fusewire.explain() as report, pytest.raises(IndexError, match="there is no graph 0"):
        report.to_fx(0)
