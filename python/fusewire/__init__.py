"""A torch.compile backend: `torch.compile(model, backend="fusewire")` needs no import."""

from fusewire._report import explain

__all__ = ["explain"]
