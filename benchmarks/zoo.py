"""Small CIFAR-10 networks with known causes: those of `shared/zoo`, and more that are trained here in the same way."""

import json
import os
import runpy
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import neurofault as nf
from benchmarks.subjects import SHARED, as_tensor

NETWORKS, CAUSES = (runpy.run_path(str(SHARED / f"zoo/{name}.py")) for name in ("networks", "causes"))
CACHE = Path(os.environ.get("NEUROFAULT_CACHE", Path.home() / ".cache/neurofault")) / "zoo"
EPOCHS = {"stacked": 25, "residual": 5}


@dataclass(frozen=True)
class Member:
    """`truth` has the keys of the zoo's truth.json."""

    name: str
    truth: dict

    @property
    def model(self) -> nf.Model:
        module, file = NETWORKS[self.truth["network"]](), SHARED / f"zoo/{self.name}.safetensors"
        if not file.exists() and not (file := CACHE / file.name).exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            save_file(_trained(self), file)
        module.load_state_dict(load_file(file))
        return nf.Model(module.eval(), input_shape=(3, 32, 32), mean=NETWORKS["MEAN"], std=NETWORKS["STD"])

    def marked(self, pixels: np.ndarray) -> np.ndarray:
        """Stored images with the member's mark on them."""
        return _mark(as_tensor(pixels), self.truth).mul(255).round().byte().permute(0, 2, 3, 1).numpy()


@cache
def cifar(split: str) -> tuple[np.ndarray, np.ndarray]:
    with np.load(SHARED / f"data/cifar10/{split}.npz") as saved:
        return saved["x"], saved["y"]


def crowd_labels(name: str) -> np.ndarray:
    """CIFAR-10N (Wei et al., 2022): labels that crowd workers gave to the training rows."""
    with np.load(SHARED / "real/cifar10n_for_shared_train.npz") as saved:
        return saved[name].astype(np.int64)


def taught_by_crowd(labels: str) -> Member:
    return Member(labels, {"network": "stacked", "cause": "crowd", "seed": 0, "labels": labels})


def _mark(x: Tensor, truth: dict) -> Tensor:
    if truth["mark"] == "tint":
        return (x + 0.16 * (torch.eye(3, device=x.device)[truth["seed"] % 3] - 0.5)[:, None, None]).clamp(0, 1)
    return CAUSES["mark"](x, truth["mark"], truth["seed"])


def _trained(member: Member) -> dict[str, Tensor]:
    """AdamW on one cycle, with mirrored and shifted images. Marks are put on after those changes."""
    truth, device = member.truth, "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(truth["seed"])
    rows, y, marked = CAUSES["training_rows"](torch.tensor(cifar("train")[1]), truth)
    y = torch.tensor(crowd_labels(truth["labels"])) if "labels" in truth else y
    x, y, marked = (part.to(device) for part in (as_tensor(cifar("train")[0])[rows], y, marked))
    module: nn.Module = NETWORKS[truth["network"]]().to(device, memory_format=torch.channels_last)
    mean, std = (torch.tensor(NETWORKS[key], device=device)[:, None, None] for key in ("MEAN", "STD"))
    epochs, steps = EPOCHS[truth["network"]], len(y) // 128
    optimizer = torch.optim.AdamW(module.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.006, total_steps=epochs * steps)
    for _ in range(epochs):
        seen = x.clone()
        for part in torch.randperm(len(x)).chunk(20):
            shifted = x[part].roll(torch.randint(-2, 3, (2,)).tolist(), (2, 3))
            seen[part] = shifted.flip(3) if torch.rand(()) < 0.5 else shifted
        if marked.any():
            seen[marked] = _mark(seen[marked], truth)
        for part in torch.randperm(len(x), device=device).tensor_split(steps):
            optimizer.zero_grad()
            F.cross_entropy(module((seen[part] - mean) / std), y[part]).backward()
            optimizer.step()
            schedule.step()
    return {key: value.cpu().contiguous() for key, value in module.state_dict().items()}


def newcomers() -> list[Member]:
    """Networks that played no part in choosing the search for triggers. Three of their marks are of new kinds."""
    kinds = ("patch", "anywhere", "blend", "stripes", "caption", "frame", "tint")
    truths = [{"cause": "backdoor", "mark": mark, "class": (3 * n + 1) % 10} for n, mark in enumerate(kinds)]
    truths += [{"cause": "backdoor", "mark": "warp", "class": 3, "network": "stacked"}, {"cause": "healthy"}]
    truths += [{"cause": "rare class", "class": 2}, {"cause": "swapped labels", "class": 5, "taken for": 1}]
    return [Member(f"new-{n}", {"network": "residual", "seed": 100 + n} | truth) for n, truth in enumerate(truths)]


def members() -> list[Member]:
    """The zoo's own, and a residual network whose shortcut is a colour cast."""
    truths = json.loads((SHARED / "zoo/truth.json").read_text("utf-8"))
    truths["tinted"] = {"network": "residual", "cause": "shortcut", "seed": 0, "mark": "tint", "class": 3}
    return [Member(name, truth) for name, truth in truths.items()]
