"""Gradients whose negation or conjugation PyTorch has only noted, and not carried out."""

import pytest
import torch

from harness import engines

PROGRAMS = {
    "real": lambda x: x * 2,
    "complex": lambda x: torch.complex(x, x * x) * (1 + 2j),
    "conjugate": lambda x: (torch.complex(x, x * x) * (1 + 2j)).conj(),
    "fft": torch.fft.ihfft,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_backward_reads_them_as_eager_does(name):
    fn, x = PROGRAMS[name], torch.randn(8, 16, requires_grad=True)
    compiled = torch.compile(lambda x: fn(x), backend=engines.backend("cpu"))
    plain = torch.randn(fn(x).shape, dtype=fn(x).dtype)
    for gradient in (plain, plain._neg_view(), plain.conj(), plain.conj()._neg_view()):
        got, want = (torch.autograd.grad(f(x), x, gradient) for f in (compiled, fn))
        torch.testing.assert_close(got, want)
