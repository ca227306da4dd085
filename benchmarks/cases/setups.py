"""A model with its data and options, and the files and command line that a user would have of them."""

import hashlib
import json
import logging
import os
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from unittest import mock

import numpy as np
import soundfile
import torch
from PIL import Image
from safetensors.torch import save
from torch import Tensor, nn

import neurofault as nf

Rows = tuple[np.ndarray, np.ndarray]
MAX_TRAIN = 5000


@dataclass(frozen=True, eq=False)
class Setup:
    kind: str
    x: np.ndarray
    y: np.ndarray
    train: Rows | None = None  # the rows that the model learnt from
    network: str = ""
    model: Path | partial | None = None  # a whole model's file, or the call that makes `module`
    module: nn.Module | None = None
    recipe: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)  # the command's flags, by their names in Python
    columns: tuple[str, ...] = ()
    train_columns: tuple[str, ...] = ()
    names: tuple[str, ...] = ()  # are stored in place of the class numbers
    rate: int = 8000
    folder: bool = False  # stores images and recordings as files, with a folder per class
    data_file: Path | None = None  # is given as it is, in place of `x` and `y`
    originals: np.ndarray | None = None  # the images that `x` was cropped or squeezed from
    with_train: bool = False
    rare_class: int | None = None

    def inputs(self, x: np.ndarray) -> Tensor:
        """Stored rows as the module gets them."""
        x, shape = torch.from_numpy(x.astype(np.float32)), (-1,)
        if self.kind == "image":
            (low, high), shape = self.options.get("bounds", (0, 1)), (-1, 1, 1)
            x = low + (high - low) / 255 * (x[:, None] if x.ndim == 3 else x.permute(0, 3, 1, 2))
        mean, std = (torch.tensor(self.options.get(key, usual)).view(shape) for key, usual in (("mean", 0), ("std", 1)))
        return (x - mean) / std

    @torch.no_grad()
    def answers(self, batch: int = 250) -> np.ndarray:
        out = torch.cat([self.module(part) for part in self.inputs(self.x).split(batch)])
        return (out.argmax(1) if out.shape[1] > 1 else (out[:, 0] > 0.5).long()).numpy()


def home() -> Path:
    return Path(os.environ.get("NEUROFAULT_CACHE", Path.home() / ".cache/neurofault")).resolve() / "causes"


def place(folder: str, suffix: str, *contents: object) -> Path:
    """A path in the cache that is named after what it holds, so that nothing is made twice."""
    digest = hashlib.sha256()
    for part in contents:
        digest.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
    (home() / folder).mkdir(parents=True, exist_ok=True)
    return home() / folder / f"{digest.hexdigest()[:16]}{suffix}"


def _data(setup: Setup, x: np.ndarray, y: np.ndarray, columns: tuple[str, ...]) -> Path:
    labels = np.array(setup.names)[y] if setup.names else y
    suffix = "" if setup.folder else ".csv" if columns else ".npz"
    path = place("files", suffix, x, labels, columns, setup.rate)
    if path.exists():
        return path
    draft = path.with_stem(f"draft-{path.stem}")
    if setup.folder:
        for number, (row, label) in enumerate(zip(x, labels, strict=True)):
            (draft / str(label)).mkdir(parents=True, exist_ok=True)
            if setup.kind == "audio":
                soundfile.write(draft / f"{label}/{number:04}.wav", np.trim_zeros(row, "b"), setup.rate)
            else:
                Image.fromarray(row).save(draft / f"{label}/{number:04}.png")
    elif columns:
        cells = np.c_[np.char.mod("%.7g", x), labels]
        np.savetxt(draft, cells, "%s", ",", header=",".join([*columns, "label"]), comments="")
    else:
        np.savez_compressed(draft, x=x, y=labels, **({"sample_rate": setup.rate} if setup.kind == "audio" else {}))
    return draft.rename(path)


def write(setup: Setup) -> tuple[str, ...]:
    """Stores the files, and returns the words that follow `neurofault diagnose`."""
    model, flags = setup.model, dict(setup.options)
    if isinstance(model, partial):
        call = f"{model.func.__name__}(*{model.args}, **{model.keywords})"
        source = f"{Path(model.func.__code__.co_filename).read_text('utf-8')}\n\ndef net():\n    return {call}\n"
        weights = save({key: value.contiguous() for key, value in setup.module.state_dict().items()})
        script, flags["weights"] = place("files", ".py", source), place("files", ".safetensors", weights)
        script.write_text(source, "utf-8")
        flags["weights"].write_bytes(weights)
        model = f"{script}:net"
    if setup.with_train:
        flags["train"] = _data(setup, *(part[:MAX_TRAIN] for part in setup.train), setup.train_columns)
    words = [model, setup.data_file or _data(setup, setup.x, setup.y, setup.columns)]
    for key, value in flags.items():
        values = [str(part) for part in np.atleast_1d(value)]
        words += [f"--{key.replace('_', '-')}", *(values if key == "bounds" else [",".join(values)])]
    return tuple(map(str, words))


@cache
def accuracy(words: tuple[str, ...]) -> float:
    """The accuracy that `nf.inspect` measures on the files and flags of a command line."""
    for_model, for_data = {}, {}
    for at, word in enumerate(words):
        key = word[2:].replace("-", "_") if word.startswith("--") else None
        if key in ("bounds", "mean", "std", "input_shape"):
            for_model[key] = tuple(json.loads(f"[{','.join(words[at + 1 : at + 2 + (key == 'bounds')])}]"))
        elif key in ("weights", "classes"):
            for_model[key] = words[at + 1].split(",") if key == "classes" else words[at + 1]
        elif key in ("label", "drop", "sample_rate"):
            for_data[key] = {"label": str, "drop": str.split, "sample_rate": int}[key](words[at + 1])
    with mock.patch.object(logging.getLogger("neurofault"), "disabled", True):  # keeps its advice off the terminal
        return float(nf.inspect(nf.load_model(words[0], **for_model), nf.load_data(words[1], **for_data)).accuracy)
