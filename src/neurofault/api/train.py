"""`train`: a reference architecture from scratch, trained well or with one of DeepSensor's three faults."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from neurofault.api.run import DataLike, File, open_data
from neurofault.core import Model
from neurofault.core.errors import InputError
from neurofault.core.result import Json, Result, Summary
from neurofault.io.data.load import load_data
from neurofault.io.models.load import check_destination, save_model
from neurofault.papers.training import train as training
from neurofault.papers.training.settings import DEFAULT_RATE, TrainingSettings
from neurofault.report.runs.inputs import files_of, guarded


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Training(Result):
    """A trained model, and how well it does.

    accuracy: on the rows trained on, unpolluted.
    held_out: the accuracy on the other rows.
    losses: the mean of each epoch.
    backdoor: the share of held-out images of other classes that the patch turns into the target class.
    """

    model: Model
    parameters: int
    losses: tuple[float, ...]
    held_out: float | None
    backdoor: float | None
    _inputs: tuple[Path, ...]

    def save(self, path: File, *, force: bool = False) -> None:
        """Saves the model with its architecture, so that `load_model` needs nothing but the file."""
        save_model(guarded(self.model, self._inputs), Path(path), force)

    def _fields(self) -> Json:
        return {name: getattr(self, name) for name in ("parameters", "losses", "held_out", "backdoor")}

    def summary(self) -> Summary:
        lines = [f"Trained {self.settings['architecture']}, with {self.parameters:,} parameters."]
        if self.held_out is not None:
            lines.append(f"Accuracy on held-out data: {self.held_out:.2%}.")
        if self.backdoor is not None:
            lines.append(f"The patch turns {self.backdoor:.2%} of other images into class {self.settings['target']}.")
        rows = [{"epoch": epoch, "loss": loss} for epoch, loss in enumerate(self.losses, 1)]
        bars = {f"epoch {epoch}": loss for epoch, loss in enumerate(self.losses, 1)}
        return Summary(lines, rows, "training loss", bars)


def train(
    architecture: str,
    data: DataLike,
    *,
    out: File | None = None,
    force: bool = False,
    holdout: DataLike | None = None,
    fit: str = "well",
    epochs: int | None = None,
    rate: float = DEFAULT_RATE,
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
    """Train one of the papers' networks, well or with a fault.

    Args:
        architecture: The network, such as "lenet5" or "vgg16".
        data: The training data. A name or a path means its train split.
        out: A .safetensors file for the model, which every command takes.
        force: Replace an earlier output of the same name.
        holdout: The data to score on. The default is a tenth of `data`.
        fit: "well", "under" for few steps, or "over" for many steps without regularization.
        epochs: The passes over the data. The default depends on the network and on `fit`.
        rate: The peak learning rate.
        width: Multiplies the number of channels.
        pollute: The share of the images that get a white square and the label `target`.
        patch: The square's side in pixels, or its least and greatest side.
        target: The label of the polluted images. The default is the second class.
        bounds: The range that the model expects of its inputs, before `mean` and `std`.
        mean: The mean to subtract from the inputs: one number, or one per channel.
        std: The standard deviation to divide them by.
        seed: The random seed.
        device: Where to run, such as "cpu" or "cuda:1". The default is CUDA if there is a GPU.
        batch_size: The rows in each step. The default depends on the network and on `fit`.

    Returns:
        The trained `model`, its `losses` and its `held_out` accuracy.

    Examples:
        >>> training = nf.train("lenet1", "demo/digits.npz", epochs=2)
        >>> training.held_out > 0.7
        True
    """
    settings = TrainingSettings(
        architecture=architecture.lower().replace("-", ""),
        fit=fit,
        epochs=epochs,
        batch_size=batch_size,
        rate=rate,
        width=width,
        pollute=pollute,
        patch=patch,
        target=target,
        bounds=bounds,
        mean=mean,
        std=std,
        seed=seed,
        device=device,
    )
    data = load_data(data, split="train") if isinstance(data, str | Path) else open_data(data)
    holdout = None if holdout is None else open_data(holdout)
    inputs = files_of(data, holdout)

    def check_out(model: Model) -> None:
        if out is None:
            return
        if Path(out).is_dir():
            raise InputError(f"{out} is a folder. Give --out the name of a file, such as model.safetensors.")
        check_destination(guarded(model, inputs), Path(out), force)

    started = time.perf_counter()
    trained = training.train(settings, data, holdout, check_out)
    result = Training(
        model=trained.model,
        parameters=sum(tensor.numel() for tensor in trained.model.module.parameters()),
        losses=trained.losses,
        score=trained.score,
        accuracy=trained.accuracy,
        held_out=trained.held_out,
        backdoor=trained.backdoor,
        settings=trained.settings,
        seconds=time.perf_counter() - started,
        _inputs=inputs,
    )
    if out is not None:
        result.save(out, force=force)
    return result
