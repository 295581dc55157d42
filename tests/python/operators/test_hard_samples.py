"""The operator database again, with the data, layouts and types that its own samples lack."""

import random

import pytest
import torch
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, SampleInput, UnaryUfuncInfo

from harness import engines, sample_forms
from harness import operator_sweep as sweep

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ENGINES = ["cuda" if DEVICE == "cuda" else "interpreter"]
SAMPLES_OF_AN_OPERATOR = 2
MOST_ELEMENTS = 3000
# Converting a float that does not fit is undefined.
CASTS_TO_INTEGERS = ("byte", "char", "short", "int", "long")
ELEMENTWISE = [
    op
    for op in sweep.database.op_db
    if isinstance(op, UnaryUfuncInfo | BinaryUfuncInfo) and op.name not in CASTS_TO_INTEGERS
]


def assert_all_pass(samples_by_operator):
    checked = [(op, samples) for op, samples in samples_by_operator if samples]
    assert checked
    faults = [
        f"{sweep.name_of(op)}: {fault}"
        for op, samples in checked
        for fault in sweep.failures(op, samples, ENGINES)[:1]
    ]
    assert not faults, "\n" + "\n".join(faults)


def chosen_samples(op, dtype, form):
    least_rank = 3 if form == "channels-last" else 1
    samples = [
        sample
        for sample in sweep.samples_of(op, dtype, DEVICE)
        if sweep.is_plain(x := sample.input) and x.dim() >= least_rank
        if 1 < x.numel() <= MOST_ELEMENTS
    ]
    chosen = random.Random(0).sample(samples, min(SAMPLES_OF_AN_OPERATOR, len(samples)))
    return sample_forms.in_form(op, chosen, form)


@pytest.mark.long
@pytest.mark.parametrize(
    ("form", "dtype"),
    [
        ("constant", torch.float32),
        ("channels-last", torch.float32),
        ("extreme", torch.float32),
        ("extreme", torch.int32),
        ("nan", torch.bfloat16),
    ],
    ids=str,
)
def test_other_data(form, dtype):
    # Whether a sum of extreme floats overflows depends on its order.
    is_unordered = form in ("extreme", "nan") and dtype.is_floating_point
    operators = ELEMENTWISE if is_unordered else sweep.database.op_db
    assert_all_pass(
        (op, chosen_samples(op, dtype, form))
        for op in operators
        # Eager's choice among equal elements is unspecified, so the next test checks ours.
        if op.supports_dtype(dtype, DEVICE) and (op.name, form) != ("topk", "constant")
    )


@pytest.mark.parametrize("largest", [False, True])
def test_topk_of_equal_elements_takes_the_first(largest):
    x = torch.full((5, 10, 5), 12.345, device=DEVICE, requires_grad=True)
    top = torch.compile(lambda x: x.topk(3, -2, largest), backend=engines.backend(ENGINES[0]))(x)
    wanted = [part[:, :3] for part in x.sort(dim=-2, descending=largest, stable=True)]
    torch.testing.assert_close(list(top), wanted, rtol=0, atol=0)
    assert torch.equal(*(torch.autograd.grad(values.sum(), x)[0] for values in (top[0], wanted[0])))


def mixed_samples(op):
    """The numbers are the first that bfloat16, float16 and float32 cannot hold."""
    numbers = torch.tensor([257, 2049, 2**24 + 1, 3, -259], device=DEVICE)
    others = [()]
    if isinstance(op, BinaryUfuncInfo):
        types = (torch.bfloat16, torch.float16, torch.uint8)
        others = [(2**24 + 0.5,), (numbers[0].half(),), *((numbers.to(t),) for t in types)]
    samples = (SampleInput(numbers, args=args) for args in others)
    return [sample for sample in samples if sample_forms.is_fit(op, sample)]


@pytest.mark.long
def test_mixed_types_under_a_default_of_float64():
    torch.set_default_dtype(torch.float64)
    try:
        assert_all_pass((op, mixed_samples(op)) for op in ELEMENTWISE)
    finally:
        torch.set_default_dtype(torch.float32)
