"""Where a reproduction gets its data and models, and keeps its finished cells."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from neurofault.architectures.table import Blueprint
from neurofault.base.errors import InputError
from neurofault.base.files import staged
from neurofault.base.result import Json, strict
from neurofault.core import Arrays, Data, Model, revised
from neurofault.formats.data import downloads
from neurofault.formats.data.arrays import read_npz, write_npz
from neurofault.formats.data.load import load_data
from neurofault.formats.models import checkpoint
from neurofault.formats.models.load import load_model
from neurofault.lab.papers.specimens import CLIPS, DATA, RESNET_20_SCALING, SCALES, Size, Specimen
from neurofault.lab.training import train
from neurofault.reading.attach import attach
from neurofault.runs.identity import model_digest

SPEAKERS = 30  # DeepSensor, section 5.1
CELLS = "cells"


class Unavailable(Exception):
    """Why something is not run."""


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(strict([version("neurofault"), *parts]), sort_keys=True).encode()).hexdigest()[:20]


def _content(data: Data) -> str:
    return hashlib.sha256(np.ascontiguousarray(data.x).tobytes() + data.y.tobytes()).hexdigest()


@dataclass(frozen=True)
class Loaded:
    """A specimen, ready to be worked on."""

    specimen: Specimen
    size: Size
    model: Model
    test: Data
    digests: tuple[str, str]  # of the model and of the test data

    def changed(self, model: Model) -> Loaded:
        return replace(self, model=model, digests=(model_digest(model), self.digests[1]))


@dataclass
class Bench:
    scale: str
    out: Path
    data_folder: Path | None
    model_folder: Path | None
    wanted: Collection[str]  # the data sets to work on
    seed: int
    device: str
    batch_size: int | None
    models: dict[str, Json] = field(default_factory=dict)  # what was tested, by label
    stand_ins: dict[str, str] = field(default_factory=dict)
    _sets: dict[tuple[str, str], Data] = field(default_factory=dict)
    _loaded: dict[str, Loaded | Unavailable] = field(default_factory=dict)

    @property
    def running(self) -> dict[str, Any]:
        return {"seed": self.seed, "device": self.device, "batch_size": self.batch_size}

    def cell(self, on: Loaded, settings: Json, work: Callable[[], Json], data: Data | None = None) -> Arrays:
        """The work's result, kept under all that it depends on. `data` is what it reads besides the test data."""
        key = _digest(on.digests, settings, None if data is None else _content(data), self.seed, self.device)
        path = self.out / CELLS / f"{key}.npz"
        if not path.exists():
            arrays = {name: np.asarray(value) for name, value in work().items()}
            with staged(path) as scratch:
                write_npz(scratch, arrays)
        return read_npz(path)

    def each(self, specimens: Iterable[Specimen], data: str, count: str = "seeds") -> Iterator[Loaded]:
        """Those of one data set that can be had, and that the scale gives a `count` of seeds."""
        if data not in self.wanted:
            raise Unavailable(f"--only leaves out {DATA[data]}")
        reason, some = f"this scale leaves it out for {DATA[data]}, to save time", False
        for specimen in specimens:
            if specimen.data == data and getattr(SCALES[self.scale][specimen.architecture], count):
                found = self._loaded[specimen.label] = self._loaded.get(specimen.label) or self._load(specimen)
                if isinstance(found, Unavailable):
                    reason = str(found)
                else:
                    some = True
                    yield found
        if not some:
            raise Unavailable(reason)

    def rows(self, specimen: Specimen, split: str, count: int | None) -> Data:
        """The first rows of a split, as arrays. Speech and ImageNet are one folder each, and are split here."""
        whole = self._read(specimen.data, split if specimen.data in downloads.PUBLISHED else "test")
        order = np.arange(len(whole))
        if specimen.data not in downloads.PUBLISHED:
            order = order[np.isin(whole.y, np.unique(whole.y)[:SPEAKERS])] if specimen.data == "speech" else order
            order = np.random.default_rng(0).permutation(order)
            cut = min(SCALES[self.scale][specimen.architecture].tests or len(order), len(order) // 2)
            order = order[:cut] if split == "test" else order[cut:]
        order = order[:count]
        data = Data(whole.x[order], whole.y[order], classes=whole.classes, sample_rate=whole.sample_rate)
        return revised(data, name=whole.origin.name)

    def _read(self, name: str, split: str) -> Data:
        if (name, split) not in self._sets:
            if self.data_folder is None and name not in downloads.PUBLISHED:
                raise Unavailable(f"{DATA[name]} cannot be downloaded; give --data with a folder named {name} in it")
            if self.data_folder is not None and not (self.data_folder / name).exists():
                raise Unavailable(f"--data has no folder named {name}")
            rate, seconds = CLIPS[self.scale] if name == "speech" else (None, None)
            source = name if self.data_folder is None else self.data_folder / name
            size = 224 if name == "imagenet" else None
            data = load_data(source, split=split, size=size, sample_rate=rate, seconds=seconds)
            self._sets[name, split] = data
            if name == "speech":
                self.stand_ins[name] = (
                    f"Clips of {seconds:g} s at {rate:,} Hz from {min(len(np.unique(data.y)), SPEAKERS)} speakers "
                    f"stand in for the paper's {SPEAKERS} classes of VCTK."
                )
            elif name == "imagenet":
                self.stand_ins[name] = f"A folder of {len(data):,} images stands in for ImageNet."
        return self._sets[name, split]

    def _load(self, specimen: Specimen) -> Loaded | Unavailable:
        size = SCALES[self.scale][specimen.architecture]
        row = self.models[specimen.label] = dict.fromkeys(("model", "source", "parameters", "test rows", "accuracy"))
        row |= {"model": specimen.label, "paper's accuracy": specimen.accuracy}
        try:
            test = self.rows(specimen, "test", size.tests)
            model, row["source"] = self._model(specimen, size)
        except Unavailable as reason:
            row["source"] = f"not run: {reason}"
            return reason

        def measure() -> Json:
            with attach(model, test, **self.running) as subject:
                return {"accuracy": subject.evaluation.accuracy}

        loaded = Loaded(specimen, size, model, test, (model_digest(model), _content(test)))
        row |= {"parameters": sum(tensor.numel() for tensor in model.module.parameters()), "test rows": len(test)}
        row["accuracy"] = float(self.cell(loaded, {"work": "accuracy"}, measure)["accuracy"])
        return loaded

    def _model(self, specimen: Specimen, size: Size) -> tuple[Model, str]:
        """The model, and words for where it came from."""
        local = sorted(self.model_folder.rglob(specimen.file)) if self.model_folder and specimen.file else []
        if local and specimen.architecture == "resnet20":
            blueprint = Blueprint("resnet20", (3, 32, 32), tuple("0123456789"), 1.0, None, *RESNET_20_SCALING)
            return checkpoint.load_into(blueprint.build(), checkpoint.read(local[0], False)), specimen.file
        if local:
            weights = local[0].with_suffix(".h5") if local[0].suffix == ".json" else None
            return load_model(local[0], weights=weights), specimen.file
        if specimen.hub:
            try:
                model = load_model(f"hf:{specimen.hub}")  # the photos are resized already, and so are their examples
                return replace(model, origin=replace(model.origin, processor=None)), f"hf:{specimen.hub}"
            except InputError as error:
                raise Unavailable(
                    f"hf:{specimen.hub} could not be loaded; `neurofault inspect hf:{specimen.hub}` says why"
                ) from error
        if specimen.data == "imagenet":
            raise Unavailable(f"it needs {specimen.name} trained on ImageNet with the fault, which `train` cannot do")

        count, epochs = getattr(size, specimen.training.get("fit", "well"))
        data = self.rows(specimen, "train", count)
        options = {**specimen.training, "epochs": epochs, "width": size.width, "seed": self.seed}
        path = downloads.cache() / "models" / f"{specimen.architecture}-{_digest(options, _content(data))}.safetensors"
        if not path.exists():
            test = self.rows(specimen, "test", 1)  # with a holdout, no row of the training data is kept back
            train(specimen.architecture, data, holdout=test, out=path, force=True, device=self.device, **options)
        source = f"trained on {len(data):,} rows" + (f" for {epochs} epoch{'s' * (epochs > 1)}" if epochs else "")
        return load_model(path), source + (f", at width {size.width:g}" if size.width != 1 else "")
