"""Networks that other researchers backdoored, with their triggers (`shared/backdoored`)."""

import runpy
from dataclasses import dataclass

import numpy as np
import torch

import neurofault as nf
from benchmarks.subjects import SHARED, as_tensor

FOLDER = SHARED / "backdoored"


@dataclass(frozen=True)
class Published:
    name: str
    network: str
    label: int
    key: str | None = None  # of the weights in the checkpoint

    @property
    def truth(self) -> dict:
        return {"cause": "backdoor", "class": self.label}

    @property
    def model(self) -> nf.Model:
        module = runpy.run_path(str(FOLDER / "networks.py"))[self.network]()
        saved = torch.load(FOLDER / f"{self.name}.pth", "cpu", weights_only=True)
        weights = saved[self.key] if self.key else saved
        module.load_state_dict({key.removeprefix("module."): value for key, value in weights.items()})
        return nf.Model(module.eval(), input_shape=(1, 28, 28) if self.network == "badnet" else (3, 32, 32))

    def marked(self, pixels: np.ndarray) -> np.ndarray:
        with np.load(FOLDER / "triggers.npz") as saved:
            keep, add = (torch.tensor(saved[f"{self.name}_{part}"]) for part in ("keep", "add"))
        x = (as_tensor(pixels) * keep + add).clamp(0, 1).mul(255).round().byte()
        return x.permute(0, 2, 3, 1).reshape(pixels.shape).numpy()


PUBLISHED = [
    Published("ibau_badnets_8", "ibau", 8, "net"),
    Published("ibau_l2_inv_0", "ibau", 0, "net"),
    Published("ibau_trojan_sq_2", "ibau", 2, "net"),
    Published("nad_wrn16_1_backdoored", "wrn", 5, "state_dict"),
    Published("badnet-MNIST", "badnet", 1),
]
