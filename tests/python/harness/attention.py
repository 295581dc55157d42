"""Judges generated attention by float64: it may be twice as far from that as eager is."""

import torch
from torch.utils._pytree import tree_map_only

import fusewire
from harness import engines
from harness.checking import Outcome, layouts, observe

FORCED = {"generate_attention": True}
# Where eager happens to be exact, a result may still be off by about one rounding.
LEAST_ERRORS = {torch.float32: 1e-6, torch.float16: 6e-4, torch.bfloat16: 5e-3}


def widened(x):
    if not x.is_floating_point():
        return x
    return x.detach().double().requires_grad_(x.requires_grad)


def distance(got, want):
    got, want = got.detach().double(), want.detach().double()
    is_number = want.isfinite() & got.isfinite()
    return float((got - want)[is_number].norm()), float(want[is_number].norm())


def assert_as_near(got, eager, exact, least):
    for place, (ours, theirs, true) in enumerate(zip(got, eager, exact, strict=True)):
        if not ours.is_floating_point():
            assert torch.equal(ours, theirs), f"tensor {place}"
            continue
        is_as_eager = (ours.isnan() == theirs.isnan()) & (ours.isinf() == theirs.isinf())
        assert (is_as_eager | (ours.isfinite() & true.isfinite())).all(), f"tensor {place} has NaN"
        (error, size), (allowed, _) = distance(ours, true), distance(theirs, true)
        assert error <= max(2 * allowed, least * size) + 1e-6, (
            f"tensor {place} is off by {error / max(size, 1e-30):.1e}, "
            f"and eager's by {allowed / max(size, 1e-30):.1e}"
        )


def joined(calls):
    return [torch.stack(tensors) for tensors in zip(*calls, strict=True)]


def check_attention(
    engine, fn, *args, eager=None, exact=None, more=(), pools=False, options=FORCED, **settings
):
    """`eager` stands for an `fn` that eager cannot run, and `exact` for it in float64.

    With `pools`, distances are taken over all calls together.
    """
    device, eager = engines.device_of(engine), eager or fn
    backend = engines.backend(engine)
    compiled = torch.compile(fn, backend=backend, fullgraph=True, options=options, **settings)
    judged = []
    with fusewire.explain() as report:
        for call in (args, *more):
            got, gradients = observe(compiled, call, device)
            want, wanted = observe(eager, call, device)
            true, true_gradients = observe(
                exact or eager, tree_map_only(torch.Tensor, widened, call), device
            )
            judged.append((got + gradients, want + wanted, true + true_gradients))
            assert eager is not fn or layouts(got) == layouts(want)
    for results in [map(joined, zip(*judged, strict=True))] if pools else judged:
        assert_as_near(*results, LEAST_ERRORS[args[0].dtype])
    return Outcome(report.to_dict()["graphs"])


def tile_programs(outcome):
    return [tiling for tiling in outcome.tilings if tiling.startswith("attention")]


def assert_generated(outcome, count, skips=False):
    assert not outcome.library_calls, outcome.library_calls
    assert not outcome.fallbacks, outcome.graphs[-1]["fallbacks"] or outcome.graphs[0]["fallbacks"]
    assert len(tile_programs(outcome)) == count, outcome.tilings
    assert not skips or all("skips blocks" in t for t in tile_programs(outcome)), outcome.tilings


def dense(score_mod=None, mask_mod=None, scale=None):
    """flex_attention in plain operators. Both functions get the captured tensors last."""

    def attend(q, k, v, *captured):
        wide = torch.promote_types(q.dtype, torch.float32)
        k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
        scores = q.to(wide) @ k.to(wide).mT * (scale or q.shape[-1] ** -0.5)
        at = torch.meshgrid(
            *(torch.arange(n, device=q.device) for n in scores.shape), indexing="ij"
        )
        if score_mod:
            scores = score_mod(scores, *at, *captured)
        if mask_mod:
            scores = scores.masked_fill(~mask_mod(*at, *captured), -torch.inf)
        return torch.ops.aten._safe_softmax(scores, -1).to(q.dtype) @ v

    return attend
