"""Scales the tiny samples of PyTorch's test databases up to the sizes of real programs."""

import contextlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

import timing
from workload import Skipped

MOST_SAMPLES_TRIED = 12
# An operator that takes longer, as those of linear algebra do, stops growing.
LONGEST_SECONDS = 0.06


class Numbers(Enum):
    """Which of a sample's integers stand for sizes."""

    NONE = 0
    IN_SEQUENCES = 1
    FIRST = 2
    FIRST_TWO = 3
    # Sizes that equal one of them do not grow.
    ARE_FIXED = 4


def tensors_in(tree: Any) -> list[Tensor]:
    return [x for x in tree_leaves(tree) if isinstance(x, Tensor)]


def elements_in(tree: Any) -> int:
    return max((x.numel() for x in tensors_in(tree)), default=0)


@dataclass(frozen=True)
class Sample:
    """`make(*settings)` gives a function of `args` and `kwargs`."""

    make: Callable[..., Callable[..., Any]]
    settings: tuple[Any, ...]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def rank(self) -> int:
        """The most dimensions of one tensor that can grow."""
        return max((sum(size > 1 for size in x.shape) for x in tensors_in(self.args)), default=0)

    def run(self) -> Any:
        return self.make(*self.settings)(*self.args, **self.kwargs)


def like(x: Tensor, shape: list[int], factor: int, is_index: bool) -> Tensor:
    """Random elements in the range of those of `x`."""
    if x.dim() == 0 or x.numel() == 0:
        return x.detach().to(torch.get_default_device())
    if x.dtype == torch.bool:
        return torch.rand(shape) < 0.5
    if x.is_complex():
        return torch.randn(shape, dtype=x.dtype)
    low, high = (end.item() for end in x.detach().nan_to_num(0, 0, 0).aminmax())
    if x.is_floating_point():
        return torch.empty(shape, dtype=x.dtype).uniform_(low, high)
    end = (int(high) + 1) * (factor if is_index and high > 0 else 1)
    return torch.randint(int(low), end, shape, dtype=x.dtype)


@dataclass(frozen=True)
class Enlargement:
    sample: Sample
    numbers: Numbers
    factor: int

    def number(self, given: Any, place: int = 2) -> Any:
        if self.numbers is Numbers.IN_SEQUENCES and isinstance(given, list | tuple):
            return [n * self.factor if type(n) is int and n > 1 else n for n in given]
        leading = {Numbers.FIRST: 1, Numbers.FIRST_TWO: 2}.get(self.numbers, 0)
        return given * self.factor if type(given) is int and place < leading else given

    def made(self) -> Sample:
        sample = self.sample
        given = tree_leaves((sample.settings, sample.args, sample.kwargs))
        fixed = {1, *(n for n in given if type(n) is int and self.numbers is Numbers.ARE_FIXED)}
        has_floats = any(x.is_floating_point() for x in tensors_in(given))

        def tensor(x: Tensor) -> Tensor:
            shape = [size if size in fixed else size * self.factor for size in x.shape]
            return like(x, shape, self.factor, has_floats)

        numbered = (
            tuple(self.number(each, place) for place, each in enumerate(sample.settings)),
            tuple(map(self.number, sample.args)),
            {name: self.number(each) for name, each in sample.kwargs.items()},
        )
        return Sample(sample.make, *tree_map_only(Tensor, tensor, numbered))

    def times(self, more: float) -> "Enlargement":
        """About `more` times the elements."""
        return replace(self, factor=round(self.factor * more ** (1 / self.sample.rank)))

    def grown_to(self, elements: int) -> "Enlargement":
        """It grows in steps, since a result or the time may grow faster than the arguments."""
        step, before = self, None
        while True:
            made = step.made()
            result, seconds = timing.timed(made.run)
            reached = elements_in((made.args, result))
            if seconds > LONGEST_SECONDS or reached == before or 1.5 * reached > elements:
                return step
            larger = step.times(min(4, elements / reached))
            step, before = replace(larger, factor=max(larger.factor, step.factor + 1)), reached


def enlarged(samples: Iterable[Sample], elements: int) -> Enlargement:
    """Tries the samples with most dimensions first, on the CPU, where a bad index does no harm."""
    plain = [
        sample
        for sample in samples
        if sample.rank
        and all(x.layout == torch.strided and x.numel() for x in tensors_in(sample.args))
    ]
    plain.sort(key=lambda sample: (abs(sample.rank - 3.6), -math.log2(elements_in(sample.args))))
    for sample in plain[:MOST_SAMPLES_TRIED]:
        for numbers in Numbers:
            with contextlib.suppress(Exception), torch.device("cpu"):
                found = Enlargement(sample, numbers, 2).grown_to(elements)
                if elements_in(found.made().args) > elements_in(sample.args):
                    return found
    raise Skipped("it has no sample that can grow")
