"""Gradients that are lazily negated or conjugated, or lie otherwise than their results."""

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


def test_gradients_of_slices_are_not_copied_to_the_size_of_their_base():
    x = torch.randn(64, 8, 64, requires_grad=True)
    parts = torch.compile(lambda x: (x * 2).unbind(1), backend="fusewire")(x)
    upstream = torch.randn(8, 64, 64)
    with torch.profiler.profile() as profile:
        (gradient,) = torch.autograd.grad(parts, x, upstream.unbind())
    torch.testing.assert_close(gradient, 2 * upstream.transpose(0, 1))
    assert "aten::copy_" not in {event.name for event in profile.events()}


def test_an_expanded_result_takes_any_gradient():
    x, upstream = torch.randn(8, 1, requires_grad=True), torch.randn(8, 5)
    torch.compile(lambda x: (x * 2).expand(8, 5), backend="fusewire")(x).backward(upstream)
    torch.testing.assert_close(x.grad, 2 * upstream.sum(1, keepdim=True))
