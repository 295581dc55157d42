"""The options of Inductor's that users may pass on."""

from typing import Any

from fusewire._torch.names import find


def inductors_defaults() -> dict[str, Any]:
    """Each option of Inductor's, by its dotted name."""
    copy = find("torch._inductor.config:get_config_copy", dict)
    return copy()  # type: ignore[no-any-return]
