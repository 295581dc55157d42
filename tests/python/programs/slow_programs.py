"""Reports of programs that are slow for a reason that the report should give."""

import copy
from unittest import mock

import torch

import fusewire
from fusewire import _inspection
from harness import engines


def branching(x):
    y = x.sin()
    if y.sum() > 0:
        y = y + 1
    return y * 2


def broken_and_recompiled():
    compiled = torch.compile(branching, backend="fusewire")
    with fusewire.explain() as report:
        for dtype in (torch.float32, torch.float64):
            compiled(torch.ones(4, dtype=dtype))
    return report


def measured_on_a_simulated_gpu():
    """Its one launch takes the host 30 microseconds, and the GPU 10."""

    def timing_of(work, _device):
        work()
        return _inspection.Timing(1e-5, 0, 3e-5)

    with (
        mock.patch.object(_inspection, "timing_of", timing_of),
        mock.patch.object(_inspection, "is_capturing", lambda device: False),
        fusewire.explain(measure=True) as report,
    ):
        torch.compile(lambda x: x.sin(), backend=engines.backend("hosted-cuda"))(torch.ones(64))
    with mock.patch.object(_inspection, "bytes_copied_per_second", lambda device: 1e12):
        data = report.to_dict()
    report.to_dict = lambda: copy.deepcopy(data)
    return report
