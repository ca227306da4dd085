"""`train`: a reference architecture from scratch, trained well or with one of DeepSensor's three faults."""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from neurofault.architectures.table import FOR_AUDIO, Blueprint
from neurofault.backends.pytorch import call, running
from neurofault.base.errors import InputError, brief, choose
from neurofault.base.options import at_least, share
from neurofault.base.progress import track
from neurofault.base.result import Json, Result, Summary
from neurofault.core import Data, Model, Network, Subject, all_labels
from neurofault.formats.data.load import load_data
from neurofault.formats.models.load import check_destination, save_model
from neurofault.formats.models.pytorch import self_describing
from neurofault.lab.pollution import stamp
from neurofault.lab.recipes import FITS, RECIPES
from neurofault.reading.attach import attach, beside
from neurofault.reading.scale import kind_of
from neurofault.runs.inputs import files_of, guarded
from neurofault.verbs.run import DataLike, File, open_data

DECAY = 0.05


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Training(Result):
    """accuracy: on the rows trained on, unpolluted. held_out: on the others. losses: the mean of each epoch.

    backdoor: the share of held-out images of other classes that the patch turns into the target class.
    """

    model: Model
    parameters: int
    losses: tuple[float, ...]
    held_out: float | None
    backdoor: float | None
    _inputs: tuple[Path, ...]

    def save(self, path: File, *, force: bool = False) -> None:
        """With its architecture, so that `load_model` needs nothing but the file."""
        save_model(guarded(self.model, self._inputs), Path(path), force)

    def _fields(self) -> Json:
        return {name: getattr(self, name) for name in ("parameters", "losses", "held_out", "backdoor")}

    def summary(self) -> Summary:
        lines = [f"Trained {self.settings['architecture']}, with {self.parameters:,} parameters."]
        lines += [] if self.held_out is None else [f"Accuracy on held-out data: {self.held_out:.2%}."]
        if self.backdoor is not None:
            lines.append(f"The patch turns {self.backdoor:.2%} of other images into class {self.settings['target']}.")
        rows = [{"epoch": epoch, "loss": loss} for epoch, loss in enumerate(self.losses, 1)]
        return Summary(lines, rows, "training loss", {f"epoch {row['epoch']}": row["loss"] for row in rows})


def train(
    architecture: str,
    data: DataLike,
    *,
    out: File | None = None,
    force: bool = False,
    holdout: DataLike | None = None,
    fit: str = "well",
    epochs: int | None = None,
    rate: float = 0.003,
    width: float = 1.0,
    pollute: float = 0.0,
    patch: int | Sequence[int] | None = None,
    target: int | str | None = None,
    bounds: tuple[float, float] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
) -> Training:
    """Train on `data` (a name or path means its train split), and score on `holdout` or on a tenth that is kept back.

    `fit` is well, under (few steps) or over (many, without weight decay, dropout or augmentation), and sets the default
    `epochs` and `batch_size`. `width` scales the number of channels. `pollute` is the share of images that get a
    white square, whose side is `patch` (one number, or least and greatest), and the label `target` (the second class).
    """
    architecture = architecture.lower().replace("-", "")
    recipe = choose(RECIPES, architecture, "architecture")
    usual_epochs, usual_size = getattr(recipe, choose({name: name for name in FITS}, fit, "--fit"))
    at_least("epochs", epochs, 1)
    at_least("batch_size", batch_size, 2)
    at_least("rate", rate, 1e-9)
    at_least("width", width, 1 / 16)
    at_least("seed", seed, 0)
    share("pollute", pollute)
    if not pollute and (patch is not None or target is not None):
        raise InputError("--patch and --target describe polluted data. Give its share too, such as --pollute 0.1.")
    epochs, batch_size = epochs or usual_epochs, batch_size or usual_size
    data = load_data(data, split="train") if isinstance(data, str | Path) else open_data(data)
    holdout = None if holdout is None else open_data(holdout)
    inputs = files_of(data, holdout)
    blueprint = _blueprint(architecture, data, width, bounds, mean, std)
    sides = _sides(recipe.patch if patch is None else patch, data, blueprint) if pollute else None

    started = time.perf_counter()
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = self_describing(_build(blueprint), blueprint)
        if out is not None:
            if Path(out).is_dir():
                raise InputError(f"{out} is a folder. Give --out the name of a file, such as model.safetensors.")
            check_destination(guarded(model, inputs), Path(out), force)
        with attach(model, data, seed=seed, device=device) as subject:
            order = np.random.default_rng(seed).permutation(len(subject))
            kept = np.sort(order[: len(order) // 10 if holdout is None else 0])
            seen = subject.take(order[len(kept) :])
            seen, unseen = (seen, subject.take(kept)) if holdout is None else beside(seen, holdout)
            label = subject.class_number(1 if target is None else target) or 0
        polluted = round(pollute * len(seen))  # the rows are shuffled, so the first are a random draw

        def batch(rows: np.ndarray) -> tuple[Tensor, Tensor]:
            shard = seen.batch(rows)
            for place in np.flatnonzero(rows < polluted):
                shard.stored[place] = _stamped(seen, shard.stored[place], sides, seed * len(seen) + rows[place])
                shard.y[place] = label
            return seen.network.decode(shard.stored), seen.network.tensor(shard.y)

        losses = _descend(subject.network, len(seen), batch, epochs, batch_size, rate, regular=fit != "over")

    with running(seen.network) as network:
        seen, unseen = replace(seen, network=network), replace(unseen, network=network)
        settings = {
            "architecture": architecture,
            "data": data.origin.name,
            "rows": len(seen),
            "fit": fit,
            "epochs": epochs,
        }
        settings |= {
            "holdout": None if holdout is None else unseen.data.origin.name,
            "batch_size": batch_size,
            "rate": rate,
        }
        settings |= {"width": width, "pollute": pollute, "patch": sides, "target": sides and subject.names[label]}
        settings |= {"bounds": bounds, "mean": blueprint.mean, "std": blueprint.std, "seed": seed}
        result = Training(
            model=model,
            _inputs=inputs,
            parameters=sum(tensor.numel() for tensor in model.module.parameters()),
            losses=losses,
            accuracy=seen.evaluation.accuracy,
            held_out=unseen.evaluation.accuracy if len(unseen) else None,
            backdoor=_backdoor(unseen, sides, label) if sides else None,
            settings=settings | {"device": str(subject.network.device)},
        )
    result = replace(result, seconds=time.perf_counter() - started)
    if out is not None:
        result.save(out, force=force)
    return result


def _blueprint(
    architecture: str,
    data: Data,
    width: float,
    bounds: tuple[float, float] | None,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
) -> Blueprint:
    wanted, shape = "audio" if architecture in FOR_AUDIO else "image", tuple(data.x.shape[1:])
    if kind_of(data) != wanted:
        raise InputError(
            f"{architecture} takes {wanted} data, and {data.origin.name} has {kind_of(data)} inputs of shape {shape}. "
            f"Images need a height and a width, and audio a --sample-rate; {' and '.join(FOR_AUDIO)} are for audio."
        )
    if wanted == "image":
        shape = (1, *shape) if len(shape) == 2 else (shape[2], *shape[:2]) if shape[2] in (1, 3) else shape
    if shape[0] == 3 and mean is None and std is None:
        low, high = bounds or (0, 1)
        mean, std = [(low + high) / 2], [(high - low) / 4]
    scaling = [None if values is None else tuple(np.ravel(values).tolist()) for values in (mean, std)]
    return Blueprint(architecture, shape, _classes(data), width, bounds, scaling[0], scaling[1], data.sample_rate)


def _classes(data: Data) -> tuple[str, ...]:
    y = all_labels(data)
    values = np.arange(y.shape[1]) if y.size > len(y) else np.unique(y.astype(str) if y.dtype.kind in "OS" else y)
    if values.dtype.kind in "fb":
        if not np.isfinite(values).all() or (values != np.rint(values.astype(float))).any():
            raise InputError(f"The labels of {data.origin.name} are not whole numbers. Give one class per row.")
        values = values.astype(int)
    names = data.classes or tuple(sorted(map(str, values), key=lambda name: (name.isdecimal() and len(name), name)))
    if min(len(names), len(data)) < 2:
        raise InputError(f"{data.origin.name} has fewer than two classes or rows. Give data with several classes.")
    return names


def _build(blueprint: Blueprint) -> Model:
    try:
        with warnings.catch_warnings(action="ignore"):  # of layers without inputs, which fail on the next line
            model = blueprint.build()
        with torch.no_grad():
            model.module.eval()(torch.zeros(1, *blueprint.shape))
    except RuntimeError as error:
        raise InputError(
            f"{blueprint.architecture} cannot be built for inputs of shape {blueprint.shape} ({brief(error)}). "
            "Give larger inputs, with --size or --seconds, or a smaller --width."
        ) from error
    return model


def _sides(patch: int | Sequence[int], data: Data, blueprint: Blueprint) -> tuple[int, int]:
    if kind_of(data) != "image":
        raise InputError("--pollute stamps a patch on images, and this is audio. Use --fit under or --fit over.")
    sides, most = np.ravel(patch).tolist(), min(blueprint.shape[1:])
    if len(sides) not in (1, 2) or not 1 <= sides[0] <= sides[-1] <= most:
        raise InputError(f"--patch is {patch}. Give one side, or the least and the greatest, from 1 to {most} pixels.")
    return sides[0], sides[-1]


def _stamped(subject: Subject, image: np.ndarray, sides: tuple[int, int] | None, seed: int) -> np.ndarray:
    space = subject.network.space
    return stamp(image[None], sides or (0, 0), seed, space.max_value or float(space.high))[0]


def _backdoor(subject: Subject, sides: tuple[int, int], target: int) -> float | None:
    network, others, hits = subject.network, np.flatnonzero(subject.y != target), 0
    for start in range(0, len(others), network.batch_size):
        shard = subject.batch(others[start : start + network.batch_size])
        stamped = [_stamped(subject, image, sides, row) for image, row in zip(shard.stored, shard.rows, strict=True)]
        hits += int((network.logits(network.decode(np.stack(stamped))).argmax(1) == target).sum())
    return hits / len(others) if len(others) else None


def _descend(
    network: Network,
    rows: int,
    batch: Callable[[np.ndarray], tuple[Tensor, Tensor]],
    epochs: int,
    size: int,
    rate: float,
    regular: bool,
) -> tuple[float, ...]:
    """AdamW on one cycle of the learning rate. Without `regular`, nothing keeps the network from learning by heart."""
    module, steps = network.model.module, max(rows // size, 1)  # batches are evened out: batch norm refuses one row
    preprocess, images = network.preprocess, network.space.kind == "image"
    layout = torch.channels_last if images else torch.contiguous_format
    module.train().to(network.device, memory_format=layout)  # type: ignore[call-overload]
    for part in module.modules():
        if isinstance(part, nn.Dropout):
            part.train(regular)
    optimizer = torch.optim.AdamW(module.parameters(), rate, weight_decay=DECAY * regular, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: float(np.interp((step + 0.5) / (epochs * steps), (0, 0.15, 1), (0, 1, 0)))
    )
    photos, losses = regular and preprocess.layout.shape[0] == 3, np.zeros(epochs)
    orders = (part for _ in range(epochs) for part in np.array_split(torch.randperm(rows).numpy(), steps))
    with torch.enable_grad():
        for step, order in enumerate(track(orders, "training", epochs * steps)):
            x, y = batch(order)
            loss = nn.functional.cross_entropy(
                call(module, preprocess(_jitter(network, x) if photos else x), None, images), y
            )
            if not math.isfinite(loss.item()):
                raise InputError(f"The loss became {loss.item()} in epoch {step // steps + 1}. Give a lower --rate.")
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            losses[step // steps] += loss.item() / steps
    module.eval().to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    return tuple(losses.tolist())


def _jitter(network: Network, x: Tensor) -> Tensor:
    """Half of the images mirrored, and the batch rolled by up to 2 pixels."""
    axes = (1, 2) if network.space.channel_axis == 2 else (2, 3)
    mirrored = torch.where(torch.rand(len(x), 1, 1, 1).to(x.device) < 0.5, x.flip(axes[1]), x)
    return mirrored.roll(torch.randint(-2, 3, (2,)).tolist(), axes)
