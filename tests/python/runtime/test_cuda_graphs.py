"""Replayed work gives what launched work gives, whatever the caller does between the calls."""

import copy
import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import fusewire
from harness import engines
from harness.hosted_graphs import Graphs
from harness.marks import GPU_ENGINES

WIDTH = 16
OFF, FORCED = {"cuda_graphs": False}, {"cuda_graphs": True}


@pytest.fixture(params=GPU_ENGINES)
def graphs(request):
    gc.collect()  # A pool that is left from another test would not count captures.
    return Graphs(request.param)


def chain(x, w, layers=4):
    for _ in range(layers):
        x = F.layer_norm((x @ w).tanh() + x.flip(0), (WIDTH,))
    return x


def same_bits(got, want):
    assert_close(got, want, rtol=0, atol=0)


def against_plain_runs(graphs, fn, calls, **settings):
    """Keeps every input and result until the end, so that no address comes twice."""
    plain = Graphs(graphs.engine).compile(
        lambda *args: fn(*args), options=OFF, dynamic=settings.get("dynamic")
    )
    twins = copy.deepcopy(calls)
    torch.manual_seed(1)
    want = [plain(*args) for args in twins]
    compiled = graphs.compile(fn, **settings)
    torch.manual_seed(1)
    got = [compiled(*args) for args in calls]
    same_bits(got, want)
    same_bits(calls, twins)
    return compiled


@pytest.mark.long
def test_generated_matmuls_are_replayed(graphs):
    def fn(x, w):
        return ((x @ w).tanh() @ w).relu()

    w = graphs.randn(1024, 1024).half() / 32
    calls = [(graphs.randn(256, 1024).half(), w) for _ in range(3)]
    with fusewire.explain() as report:
        against_plain_runs(graphs, fn, calls, options=FORCED)
    assert "pipelined" in str(report)
    assert (graphs.captures, graphs.failures) == (1, 0)


def test_a_run_whose_copy_kernel_failed_to_build_is_followed_by_sound_ones(tmp_path, monkeypatch):
    compiler = tmp_path / "c++"
    refuses = 'case $word in *.cpp) grep -q fw_copy_up_to "$word" && exit 1;; esac'
    compiler.write_text(f'#!/bin/sh\nfor word; do {refuses}; done\nexec g++ "$@"\n')
    compiler.chmod(0o755)
    unused = engines.hosted_cuda_platform.__wrapped__()
    monkeypatch.setitem(engines.SERVICES, "hosted-cuda", engines.on_simulated_gpu(lambda: unused))
    graphs = Graphs("hosted-cuda")
    compiled, w = graphs.compile(chain, options=FORCED), graphs.randn(WIDTH, WIDTH)
    monkeypatch.setenv("CXX", str(compiler))
    with pytest.raises(RuntimeError, match="rejected a generated kernel"):
        compiled(graphs.randn(4, WIDTH), w)
    monkeypatch.delenv("CXX")
    for x in [graphs.randn(4, WIDTH) for _ in range(5)]:
        assert_close(compiled(x, w), chain(x, w), rtol=1e-4, atol=1e-4)
    assert graphs.captures > 0


def test_outputs_outlive_later_calls_on_new_inputs(graphs):
    w = graphs.randn(WIDTH, WIDTH)
    compiled = against_plain_runs(graphs, chain, [(graphs.randn(8, WIDTH), w) for _ in range(6)])
    x = graphs.randn(8, WIDTH)
    with graphs.allocating_at_most(1):
        assert_close(compiled(x, w), chain(x, w), rtol=1e-3, atol=1e-3)
    assert (graphs.captures, graphs.failures) == (1, 0)


def test_inputs_that_change_in_place_and_outputs_that_are_fed_back(graphs):
    x, w = graphs.randn(8, WIDTH), graphs.randn(WIDTH, WIDTH)
    compiled, plain = graphs.compile(chain), graphs.compile(lambda *a: chain(*a), options=OFF)
    for step in range(8):
        w.mul_(0.9)
        result = compiled(x, w)
        same_bits(result, plain(x, w))
        x = result if step > 3 else x
    assert graphs.captures == 2


@pytest.mark.parametrize("moves", [False, True])
@pytest.mark.parametrize("step", [1, 2], ids=["dense", "interleaved"])
def test_input_mutation(graphs, moves, step):
    def fn(x, w, state):
        state.mul_(0.5).add_(chain(x, w))
        return chain(state, w), state[1:]

    x, w = graphs.randn(8, WIDTH), graphs.randn(WIDTH, WIDTH)
    states = [graphs.randn(8, step * WIDTH)[:, ::step] for _ in range(5)]
    against_plain_runs(graphs, fn, [(x, w, states[i if moves else 0]) for i in range(5)])
    assert graphs.captures == (0 if moves and step > 1 else 1)


def test_inputs_that_are_unaligned_strided_expanded_or_empty(graphs):
    def fn(x, w, bias, nothing, flags):
        return chain(torch.cat([x, nothing]) + bias, w) * flags

    def arguments():
        x = graphs.randn(8, 3 * WIDTH + 1)[:, 1 : WIDTH + 1]
        flags = (graphs.randn(WIDTH + 3) > 0)[3:]
        bias = graphs.randn(1, WIDTH).expand(8, -1)
        return x, graphs.randn(WIDTH, WIDTH).t(), bias, graphs.randn(0, WIDTH), flags

    against_plain_runs(graphs, fn, [arguments() for _ in range(5)])
    assert graphs.captures == 1


def test_outputs_that_share_memory_and_many_of_them(graphs):
    def fn(xs, w):
        y = chain(xs[0], w)
        return y, y.t(), y[2:, 3:], y @ w, y.sort(), torch.cat(xs * 3), [x.sum() * y for x in xs]

    w = graphs.randn(WIDTH, WIDTH)
    calls = [([graphs.randn(8, WIDTH) for _ in range(140)], w) for _ in range(4)]
    y, transposed, *_ = against_plain_runs(graphs, fn, calls)(*calls[0])
    assert transposed.data_ptr() == y.data_ptr()
    assert (graphs.captures, graphs.failures) == (1, 0)


@pytest.mark.parametrize("eager_random", [False, True])
def test_random_numbers_are_those_of_a_plain_run(graphs, eager_random):
    def fn(x, w):
        return chain(F.dropout(chain(x, w)) + torch.randn_like(x), w)

    x, w = graphs.randn(8, WIDTH), graphs.randn(WIDTH, WIDTH)
    results = []
    for options in ({}, OFF):
        compiled = graphs.compile(fn, options=options | {"eager_random": eager_random})
        torch.manual_seed(1)
        results.append([compiled(x, w) for _ in range(5)])
    same_bits(*results)
    assert not torch.equal(results[0][-1], results[0][-2])
    assert graphs.captures > 0


@pytest.mark.parametrize("dropout", [0.0, 0.2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_training_with_two_forwards_before_their_backwards(graphs, dropout, dtype):
    layer = torch.nn.TransformerEncoderLayer(WIDTH, 2, 32, dropout, batch_first=True)
    layers = torch.nn.Sequential(layer, copy.deepcopy(layer)).to(graphs.device, dtype)
    batches = graphs.randn(5, 2, 2, 4, WIDTH).to(dtype)

    def trained(options):
        model = copy.deepcopy(layers)
        compiled = graphs.compile(model, options=options)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        torch.manual_seed(1)
        for pair in batches:
            losses = [compiled(x).sin().mean() for x in pair]
            losses[0].backward(retain_graph=True)
            sum(losses).backward()
            optimizer.step()
            optimizer.zero_grad()
        return list(model.parameters())

    same_bits(trained({}), trained(OFF))
    assert graphs.captures >= 2
    assert graphs.failures == 0


def test_one_graph_serves_layers_with_weights_of_their_own(graphs):
    class Layer(torch.nn.Linear):
        def forward(self, x):
            return chain(x, self.weight)

    layers = [Layer(WIDTH, WIDTH, device=graphs.device).requires_grad_(False) for _ in range(3)]
    compiled = graphs.compile(lambda layer, x: layer(x))
    for layer in layers * 4:
        x = graphs.randn(8, WIDTH)
        assert_close(compiled(layer, x), layer(x), rtol=1e-3, atol=1e-3)
    assert graphs.captures == len(layers)


def test_changing_sizes_stop_being_captured(graphs):
    w = graphs.randn(WIDTH, WIDTH)
    calls = [(graphs.randn(rows, WIDTH), w) for rows in range(97, 128) for _ in range(3)]
    calls += [(graphs.randn(rows, WIDTH), w) for rows in range(65, 97) for _ in range(3)]
    calls += [(graphs.randn(rows, WIDTH), w) for rows in range(129, 137) for _ in range(4)]
    more = [(graphs.randn(x.shape[0], WIDTH), w) for x, _ in calls[::3]]
    against_plain_runs(graphs, lambda x, w: chain(x, w, 3), calls + more, dynamic=True)
    assert graphs.captures == 64


def test_sizes_that_only_libraries_see_decide_too(graphs):
    def fn(x, w):
        return x @ w @ w @ w @ w

    compiled, w = graphs.compile(fn, dynamic=True), graphs.randn(WIDTH, WIDTH)
    for rows, captures in ((1 << 20, 0), (8, 1)):
        x = graphs.randn(rows, WIDTH)
        # Large results are borrowed, and no address of these comes twice.
        same_bits([compiled(x, w) for _ in range(4)], [fn(x, w)] * 4)
        assert graphs.captures == captures


def test_an_operator_that_fails_under_capture_becomes_a_cut(graphs):
    def fn(x, w):
        return chain(chain(x, w) * torch.histc(chain(x * 2, w), WIDTH), w)

    x, w = graphs.randn(8, WIDTH), graphs.randn(WIDTH, WIDTH)
    against_plain_runs(graphs, fn, [(x, w)] * 6)
    assert (graphs.captures, graphs.failures) == (2, 1)


calls_of_custom_operators = []


def doubled(x: torch.Tensor) -> torch.Tensor:
    calls_of_custom_operators.append(None)
    return x * 2


untagged = torch.library.custom_op("fusewire_tests::untagged", doubled, mutates_args=())
unsafe = torch.library.custom_op(
    "fusewire_tests::unsafe", doubled, mutates_args=(), tags=[torch.Tag.cudagraph_unsafe]
)
for custom in (untagged, unsafe):
    custom.register_fake(torch.empty_like)


@pytest.mark.parametrize(("op", "mode"), [(untagged, "default"), (unsafe, "reduce-overhead")])
def test_a_custom_operator_is_really_called(graphs, op, mode):
    compiled = graphs.compile(lambda x, w: chain(op(chain(x, w)), w), mode=mode)
    x, w = graphs.randn(8, WIDTH), graphs.randn(WIDTH, WIDTH)
    calls_of_custom_operators.clear()
    results = [compiled(x, w) for _ in range(5)]
    same_bits(results[-1], results[0])
    assert (len(calls_of_custom_operators), graphs.captures) == (5, 2)


def positives(x):
    return x + (x > 0).nonzero().float().sum()


CUTS = {
    "control_flow": lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
    "data_dependent": positives,
    "unsafe": unsafe,
    "custom_operator": untagged,
    "random": lambda x: x + torch.poisson(x.abs()),
    "foreign": lambda x: torch.fft.fft(x).abs(),
    "hidden_state": lambda x: x * torch.linalg.det(x[:, :8]).clamp(-1, 1),
}


@pytest.mark.parametrize("reason", CUTS)
def test_cuts(graphs, reason):
    def fn(x, w):
        return chain(CUTS[reason](chain(x, w)), w)

    w = graphs.randn(WIDTH, WIDTH)
    with (
        fusewire.explain() as report,
        torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True),
    ):
        against_plain_runs(graphs, fn, [(graphs.randn(8, WIDTH), w) for _ in range(4)])
    graph = report.to_dict()["graphs"][-1]
    assert reason in {cut["reason"] for cut in graph["cuts"]}
    assert all(cut["source"].startswith(__file__) for cut in graph["cuts"])
    assert sum(part["cuda_graphs"] for part in graph["partitions"]) == 2
    assert "  cut at " in str(report)
    assert graphs.captures > 0
    assert graphs.failures == 0


def test_independent_cuts_are_gathered():
    def fn(xs, w):
        return [chain(unsafe(chain(x, w)), w) for x in xs]

    xs, w = list(torch.randn(3, 8, WIDTH).clone()), torch.randn(WIDTH, WIDTH)
    (graph,) = engines.plan(fn, (xs, w))
    assert (len(graph["cuts"]), len(graph["partitions"])) == (3, 2)


def partitions_of(fn, *args, options=None):
    torch.compiler.reset()
    (graph,) = engines.plan(fn, args, options=options)
    return [(part["cuda_graphs"], part["explanation"]) for part in graph["partitions"]]


def test_only_launch_bound_work_is_captured_unless_the_user_asks():
    small, large, w = torch.empty(8, WIDTH), torch.empty(1 << 24, WIDTH), torch.empty(WIDTH, WIDTH)
    assert partitions_of(chain, small, w) == [(1, "it is replayed whole")]
    assert partitions_of(chain, small, w, options=OFF) == [(0, "CUDA graphs are off")]
    assert "GPU takes longer" in partitions_of(chain, large, w)[0][1]
    assert "too few launches" in partitions_of(torch.sin, small)[0][1]
    assert partitions_of(chain, large, w, options=FORCED)[0][0] > 0
    assert partitions_of(torch.sin, small, options=FORCED) == [(1, "it is replayed whole")]


def test_a_result_too_large_to_copy_is_written_where_it_stays(graphs):
    def fn(x, w):
        y = chain(x, w)
        return y.new_empty(1 << 19, WIDTH).index_put_((torch.arange(8, device=x.device),), y)

    x, w = graphs.randn(8, WIDTH), graphs.randn(WIDTH, WIDTH)
    kept = torch.empty(1 << 19, WIDTH, device=graphs.device)
    services = engines.SERVICES[graphs.engine]

    def allocate(sizes, *rest):
        return kept.detach() if sizes == kept.shape else services.allocate_gpu(sizes, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(engines.SERVICES, graphs.engine, replace(services, allocate_gpu=allocate))
        compiled = graphs.compile(fn, mode="reduce-overhead")
        for _ in range(3):
            assert_close(compiled(x.add_(1), w)[:8], chain(x, w), rtol=1e-3, atol=1e-3)
    assert (graphs.captures, graphs.failures) == (1, 0)


def test_calls_from_several_threads(graphs):
    compiled, w = graphs.compile(chain), graphs.randn(WIDTH, WIDTH)
    xs = [graphs.randn(8, WIDTH) for _ in range(40)]
    plain = graphs.compile(lambda *args: chain(*args), options=OFF)
    want = [plain(x, w) for x in xs]
    compiled(xs[0], w)
    with ThreadPoolExecutor(4) as threads:
        same_bits(list(threads.map(lambda x: compiled(x, w), xs)), want)
    assert graphs.failures == 0
