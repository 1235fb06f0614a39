"""Where tensors live."""

import torch

from histomark.errors import HistomarkError


def pick_device(name: str = "auto") -> torch.device:
    """The named device, or for `auto` the best at hand."""
    if name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise HistomarkError(
            f"The device {name!r} is not available on this machine. Use --device cpu, or leave it out."
        ) from error
    return device
