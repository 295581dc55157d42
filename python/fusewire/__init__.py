"""A torch.compile backend: `torch.compile(model, backend="fusewire")` needs no import."""

from typing import TYPE_CHECKING

__all__ = ["explain"]

if TYPE_CHECKING:
    from fusewire._report.explain import explain
else:
    # Importing PyTorch takes seconds, and the command often has no need of it.
    def __getattr__(name: str) -> object:
        if name != "explain":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from fusewire._report.explain import explain

        return explain

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
