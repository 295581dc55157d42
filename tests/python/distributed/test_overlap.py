"""How collectives are scheduled, as planned for H100s."""

import pytest
import torch
import torch.distributed as dist
from test_collectives import gathered, scattered, summed
from torch.distributed import _functional_collectives as fc

import fusewire
from harness import engines
from harness.rank_processes import pretended_group

MIB = 1 << 20


@pytest.fixture(autouse=True)
def eight_ranks():
    with pretended_group(8):
        yield


def halves(*shape):
    return torch.empty(shape, dtype=torch.bfloat16)


def planned(fn, *args, **options):
    torch.compiler.reset()
    return engines.plan(fn, args, options=options)[0]


def exposed(graph):
    return sum(sent["exposed_seconds"] for sent in graph["collectives"])


def sharded_layers(x, shards):
    for shard in shards:
        x = (x @ gathered(shard)).relu()
    return x


def layers_of(count=8):
    return halves(16384, 4096), [halves(512, 4096) for _ in range(count)]


def test_gathers_run_ahead_of_their_layers():
    plain = planned(sharded_layers, *layers_of(), overlap=False)
    ahead = planned(sharded_layers, *layers_of())
    assert all(sent["hidden_seconds"] < 1e-9 for sent in plain["collectives"])
    assert [sent["exposed_seconds"] > 0 for sent in ahead["collectives"]] == [True] + [False] * 7
    saved = plain["estimated_seconds"] - ahead["estimated_seconds"]
    assert saved == pytest.approx(exposed(plain) - exposed(ahead))
    # No further ahead than it pays.
    assert ahead["peak_bytes"] <= plain["peak_bytes"] + 32 * MIB


@pytest.mark.parametrize("room", [0, 40, 100])
def test_memory_grows_by_no_more_than_is_allowed(room):
    slow = {"link": (5, 10)}
    plain = planned(sharded_layers, *layers_of(), overlap=False, **slow)
    ahead = planned(sharded_layers, *layers_of(), overlap_mib=room, **slow)
    assert ahead["peak_bytes"] <= plain["peak_bytes"] + room * MIB
    assert exposed(ahead) < (0.95 if room else 1) * exposed(plain)


def test_a_matmul_is_not_fused_with_what_waits():
    def fn(x, w, y):
        return summed(y) + x @ w

    args = halves(8192, 4096), halves(4096, 4096), halves(8192, 4096)
    assert len(planned(fn, *args, overlap=False, generate_products=True)["kernels"]) == 2
    graph = planned(fn, *args, generate_products=True)
    assert "overlap" in [refusal["reason"] for refusal in graph["refusals"]]
    assert graph["collectives"][0]["hidden_seconds"] > 3 * exposed(graph)


def test_a_long_chain_stays_ahead_of_the_wait_but_a_cheap_operator_fuses():
    def fn(x, y, steps):
        for _ in range(steps):
            x = x.sin().erf()
        return summed(y) + x * 2

    args = halves(8192, 4096), halves(8192, 4096)
    beside = [planned(lambda *a, n=n: fn(*a, n), *args)["collectives"][0] for n in (0, 12)]
    assert [sent["launches_beside"] for sent in beside] == [0, 1]


def test_the_link_is_an_option():
    def seconds(**options):
        return planned(summed, halves(50_000_000), **options)["collectives"][0]["estimated_seconds"]

    # Twice seven eighths of the bytes, in twice three steps.
    assert seconds(link=(10, 5)) == pytest.approx(1.75e8 / 10e9 + 6 * 5e-6)
    assert seconds() < seconds(link=(10, 5)) / 20


@pytest.mark.parametrize(
    "options",
    [
        *({"link": link} for link in (5, (0, 1), (1, -1), (1, 2, 3), "fast", (float("nan"), 1))),
        *({"overlap_mib": room} for room in (True, -1, float("inf"), "1")),
        {"overlap": 1},
    ],
)
def test_bad_options_say_what_is_taken(options):
    with pytest.raises(Exception, match=f'the option "{next(iter(options))}" takes'):
        torch.compile(lambda x: x + 1, backend="fusewire", options=options)(torch.ones(1))


def tensors_in_calls(fn, *args, **options):
    graph = planned(fn, *args, **{"bucket_collectives": True} | options)
    return [sent["tensors"] for sent in graph["collectives"]]


def test_what_shares_a_bucket():
    def fn(small, large):
        first = [summed(small[0]) + 1, summed(large), summed(small[1]), summed(small[2], "max")]
        more = [summed(small[3].float()), scattered(small[4]), scattered(small[5])]
        return first, more, summed(first[0])

    args = halves(6, 64), halves(4 * MIB)
    assert tensors_in_calls(fn, *args) == [1, 2, 1, 1, 2, 1]
    assert [sent["tensors"] for sent in planned(fn, *args)["collectives"]] == [1] * 8
    assert tensors_in_calls(lambda x: [summed(row) for row in x], halves(40, 8)) == [32, 8]


def test_no_bucket_forms_across_another_group():
    other = dist.new_group([0, 1])

    def fn(x):
        return summed(x[0]), fc.all_reduce(x[1], "sum", other) + 1, summed(x[2]), summed(x[3])

    assert tensors_in_calls(fn, halves(4, 8)) == [1, 1, 2]


@torch.library.custom_op("fusewire_tests::hidden_collective", mutates_args=())
def hidden_collective(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


hidden_collective.register_fake(torch.empty_like)


def test_a_custom_operator_keeps_its_place_among_collectives():
    def fn(x, y):
        return summed(x[0]), hidden_collective(y @ y), summed(x[1])

    graph = planned(fn, halves(2, 8), halves(4096, 4096), cuda_graphs=True)
    order = [
        step["list"] for step in graph["timeline"] if step["list"] in ("collectives", "fallbacks")
    ]
    assert order == ["collectives", "fallbacks", "collectives"]
    assert all("hidden" not in cut["operator"] for cut in graph["cuts"])


def test_nothing_reads_an_input_before_the_wait_for_it():
    def fn(x, y):
        arrived = fc.wait_tensor(x)
        return summed(arrived), summed(y), gathered(arrived), arrived.index_put((y[0].long(),), y)

    with fusewire.explain() as report:
        graph = planned(fn, halves(8, 8), halves(8, 8), bucket_collectives=True)
    assert [sent["tensors"] for sent in graph["collectives"]] == [2, 1]
    targets = [node.target for node in report.to_fx(0).graph.nodes if node.op == "call_function"]
    assert [each.__name__ for each in targets if each.__name__ != "getitem"][:2] == [
        "inputs",
        "wait",
    ]


def test_small_gathers_do_not_hold_back_the_layers():
    def fn(x, shards, biases):
        for shard, bias in zip(shards, biases, strict=True):
            x = (gathered(bias) + x @ gathered(shard)).relu()
        return x

    args = *layers_of(16), [halves(512) for _ in range(16)]
    apart = planned(fn, *args, bucket_collectives=False)
    assert (
        planned(fn, *args, bucket_collectives=True)["peak_bytes"] <= apart["peak_bytes"] + 40 * MIB
    )


def test_the_timeline_has_every_launch_in_order():
    with fusewire.explain() as report:
        graph = planned(sharded_layers, *layers_of(3), generate_products=False)
    steps = graph["timeline"]
    for name in ("kernels", "library_calls", "collectives"):
        places = [step["place"] for step in steps if step["list"] == name]
        assert places == list(range(len(graph[name])))
    assert sum(step["estimated_seconds"] for step in steps) == pytest.approx(
        graph["estimated_seconds"]
    )
    idle = sum(step["estimated_seconds"] for step in steps if step["list"] == "waits")
    assert idle == pytest.approx(exposed(graph))
    assert "of communication hidden and" in str(report)
    assert planned(sharded_layers, *layers_of(3), generate_products=False)["timeline"] == steps


def written(flat, x, ws):
    for view, w in zip(flat.split(flat.numel() // len(ws)), ws, strict=True):
        view.copy_((x @ w).flatten())


def accumulated(flat, x, ws):
    for view, w in zip(flat.view(len(ws), 2048, 2048), ws, strict=True):
        view.add_(x @ w)


@pytest.mark.parametrize("change", [written, accumulated])
@pytest.mark.parametrize("is_input", [False, True])
def test_many_changed_views_of_one_buffer_count_once(change, is_input):
    part, views = 2048 * 2048, 16

    def fn(x, ws, given):
        flat = given if is_input else x.new_zeros(views * part)
        change(flat, x, ws)
        return scattered(flat)

    args = halves(2048, 2048), [halves(2048, 2048) for _ in range(views)], halves(views * part)
    graph = planned(fn, *args, generate_products=False)
    assert graph["peak_bytes"] <= 2 * part * (2 + (0 if is_input else views))
    assert (2 * views * part, views) in [
        (b["bytes"], b["updates"]) for b in graph["updated_buffers"]
    ]
