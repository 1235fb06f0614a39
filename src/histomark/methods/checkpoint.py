"""A training in mid-course, as one safetensors file."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save

from histomark.methods.base import Method
from histomark.methods.history import History
from histomark.storage import FORMAT_VERSION, atomic_path, check_version


@dataclass
class Training:
    """All that a step changes. The random state is the seed and the step: every draw is made from them."""

    method: Method
    optimiser: torch.optim.Optimizer
    scaler: torch.amp.GradScaler
    history: History
    step: int = 0
    tissue_shares: np.ndarray | None = None  # among the drawn tiles, as the finished classifier sees them

    def save(self, path: Path) -> None:
        tensors = {f"method.{name}": value for name, value in self.method.state_dict().items()}
        for number, state in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser.{number}.{name}": value for name, value in state.items()}
        facts = {
            "format_version": FORMAT_VERSION,
            "step": self.step,
            "scaler": self.scaler.state_dict(),
            "history": asdict(self.history),
        }
        dense = {name: value.contiguous() for name, value in tensors.items()}
        with atomic_path(path) as partial:
            partial.write_bytes(save(dense, {"training": json.dumps(facts)}))

    def restore(self, path: Path) -> None:
        with safe_open(path, "pt") as file:
            facts = json.loads(file.metadata()["training"])
            check_version(facts["format_version"], path)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        self.method.load_state_dict({name: tensors[f"method.{name}"] for name in self.method.state_dict()})
        parameters = self.optimiser.param_groups[0]["params"]
        for name, value in tensors.items():
            if name.startswith("optimiser."):
                _, number, key = name.split(".")
                parameter = parameters[int(number)]
                # Fused optimisers pair elements by their place in memory, so the layouts must agree.
                is_moment = value.shape == parameter.shape
                restored = (
                    torch.empty_like(parameter).copy_(value) if is_moment else value.to(parameter.device)
                )
                self.optimiser.state[parameter][key] = restored
        self.scaler.load_state_dict(facts["scaler"])
        self.history, self.step = History(**facts["history"]), facts["step"]
