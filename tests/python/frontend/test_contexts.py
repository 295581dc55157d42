"""Autocast, tensor subclasses, inference mode, streams and threads."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.testing._internal.two_tensor import TwoTensor

import fusewire
from harness import engines
from harness.checking import check, param, randn
from harness.marks import needs_gpu


def layer(x, w):
    return F.layer_norm(F.gelu(x @ w), (16,)).softmax(1)


def compiled(fn, engine, **settings):
    return torch.compile(fn, backend=engines.backend(engine), fullgraph=True, **settings)


def inputs(engine, rows=8):
    return [randn(size, 16).to(engines.device_of(engine)).requires_grad_() for size in (rows, 16)]


def test_autocast_inside_the_function(engine):
    def fn(x, w):
        with torch.autocast(x.device.type, torch.bfloat16):
            return (x @ w).relu()

    check(engine, fn, param(8, 16), param(16, 16))


def test_backward_runs_outside_the_forwards_autocast(engine):
    def fn(x, w):
        with torch.autocast(x.device.type, enabled=False):
            return x @ w

    args, results = inputs(engine), []
    for each in (fn, compiled(fn, engine)):
        with torch.autocast(engines.device_of(engine), torch.bfloat16):
            y = each(*args)
        results.append(torch.autograd.grad(y.square().sum(), args))
    torch.testing.assert_close(*results)


def test_backward_inside_an_autocast_that_the_forward_lacked(engine):
    args = inputs(engine)
    want = torch.autograd.grad(layer(*args)[:, 0].sum(), args)
    loss = compiled(layer, engine)(*args)[:, 0].sum()
    with torch.autocast(engines.device_of(engine), torch.bfloat16):
        got = torch.autograd.grad(loss, args)
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-5)


def test_a_wrapper_subclass(engine):
    x, w = (t.detach() for t in inputs(engine))
    pair = TwoTensor(x, x * 2).requires_grad_()
    results = [
        (y := fn(pair, w), *torch.autograd.grad(y[:, 0].sum(), pair))
        for fn in (compiled(layer, engine), layer)
    ]
    assert isinstance(y, TwoTensor)
    for got, want in zip(*results, strict=True):
        torch.testing.assert_close((got.a, got.b), (want.a, want.b), rtol=1e-4, atol=1e-5)


class Marked(torch.Tensor):
    pass


def test_a_plain_subclass(engine):
    x, w = (t.detach() for t in inputs(engine))
    got = compiled(layer, engine)(x.as_subclass(Marked), w)
    torch.testing.assert_close(got.as_subclass(torch.Tensor), layer(x, w), rtol=1e-4, atol=1e-5)


def test_inference_mode(engine):
    def fn(cache, x, w):
        cache[2:5] = layer(x, w)
        return cache.view(-1)[::2] + 1

    with torch.inference_mode():
        check(engine, fn, randn(9, 16), randn(3, 16), randn(16, 16))


@pytest.mark.parametrize("engine", ["cpu", pytest.param("cuda", marks=needs_gpu, id="gpu")])
def test_calls_from_several_threads(engine):
    # In torch 2.11, overlapping calls with fullgraph=True stop the process from compiling frames.
    fn = torch.compile(layer, backend=engines.backend(engine), dynamic=True)
    work = [inputs(engine, rows) for rows in [9, 17, 300, 5000, 40, 2000] * 6]

    def step(each, args):
        y = each(*args)
        return y, torch.autograd.grad(y[:, 0].sum(), args[0])

    with fusewire.explain() as report:
        step(fn, work[0])
    assert [graph["kind"] for graph in report.to_dict()["graphs"]] == ["forward", "backward"]
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda args: step(fn, args), work))
    torch.testing.assert_close(got, [step(layer, args) for args in work], rtol=1e-3, atol=1e-5)


@needs_gpu
def test_work_goes_on_the_current_stream():
    fn, x = compiled(lambda x: (x + 1).sum(), "cuda"), torch.zeros(1000, device="cuda")
    fn(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x.fill_(2)
        assert fn(x).item() == 3000


@needs_gpu
def test_streams_inside_the_function():
    side = torch.Stream("cuda")

    def fn(x):
        with side:
            y = x * 2
            done = side.record_event()
        done.wait()
        return y + 1

    fn, x = compiled(fn, "cuda"), torch.zeros(1000, device="cuda")
    fn(x)
    torch.cuda.synchronize()
    with side:
        torch.cuda._sleep(200_000_000)
        x.fill_(2)
    assert fn(x).sum().item() == 5000


def test_a_tiny_matmul_leaves_the_number_of_threads_as_it_was():
    def counts(fn):
        result = fn(x, w)
        return result, torch.get_num_threads(), torch.__config__.parallel_info()

    def matmul(x, w):
        return (x @ w).tanh() @ w

    x, w = randn(8, 64), randn(64, 64)
    compiled = torch.compile(matmul, backend=engines.backend("cpu"))
    want = counts(matmul)
    here = counts(compiled)
    with ThreadPoolExecutor(1) as fresh:
        elsewhere = fresh.submit(counts, compiled).result()
    for got in (here, elsewhere):
        torch.testing.assert_close(got[0], want[0], rtol=1e-4, atol=1e-4)
        assert got[1:] == want[1:]
