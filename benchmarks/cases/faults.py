"""The changes that make a case of a sound setup."""

import copy
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
import torch
from PIL import Image
from torch import nn

from benchmarks.cases.setups import MAX_TRAIN, Setup, accuracy, write
from benchmarks.cases.training import fit

Edit = Callable[[np.ndarray], np.ndarray]
NORMS, WEIGHTED = (nn.BatchNorm1d, nn.BatchNorm2d), (nn.Linear, nn.Conv1d, nn.Conv2d)


@dataclass(frozen=True)
class Step:
    """One change, which is a fault if it has a cause. `apply` takes the number of attempts that were too weak."""

    cause: str | None
    note: str
    apply: Callable[[Setup, int], Setup]


def _with(cause: str | None, note: str, **changes: object) -> Step:
    return Step(cause, note, lambda s, _: replace(s, **changes))


TRAIN, FILES = _with(None, "with --train", with_train=True), _with(None, "as files", folder=True)
PRESCALED = Step(None, "stored scaled", lambda s, _: replace(_edited(s, lambda x: s.inputs(x).numpy()), options={}))
UNFITTED = Step("preprocessing", "resized the usual way", lambda s, _: replace(s, x=s.originals, folder=True))


def _edited(s: Setup, edit: Edit) -> Setup:
    return replace(s, x=edit(s.x), train=(edit(s.train[0]), s.train[1]))


def _rows(s: Setup, keep: np.ndarray) -> Setup:
    return replace(s, x=s.x[keep], y=s.y[keep])


def few(rows: int) -> Step:
    return Step(None, f"{rows} rows", lambda s, _: _rows(s, np.arange(rows)))


def imbalanced(least: float) -> Step:
    """Keeps all of the first class, and less of each next one, down to the share `least`."""
    chance = np.random.default_rng(0).random(10_000)
    return Step(None, "imbalanced", lambda s, _: _rows(s, chance[: len(s.y)] < least ** (s.y / s.y.max())))


def fed(note: str, **options: object) -> Step:
    """Gives these flags in place of the right ones."""
    return _with("preprocessing", note, options=options)


def harmless(note: str, **options: object) -> Step:
    """Gives wrong flags that cost well under a point, and so are no fault."""

    def apply(s: Setup, _: int) -> Setup:
        changed = replace(s, options=options)
        if accuracy(write(s)) - accuracy(write(changed)) > 0.0075:
            raise RuntimeError(f"{note!r} harms {s.network}. Choose other flags.")
        return changed

    return Step(None, f"{note}, at no cost", apply)


def stored(note: str, edit: Edit) -> Step:
    return Step("preprocessing", note, lambda s, _: _edited(s, edit))


BGR = stored("red and blue exchanged", lambda x: x[..., ::-1])
TRANSPOSED = stored("height and width swapped", lambda x: x.swapaxes(1, 2))
INVERTED = stored("inverted grey", lambda x: 255 - x)
CAFFE_AS_RGB = Step("preprocessing", "wants BGR and Caffe's means", lambda s, n: replace(BGR.apply(s, n), options={}))


def framed(margin: int = 0, stretch: tuple[int, int] | None = None) -> Step:
    """Keeps larger originals for `UNFITTED`: the images with a margin, or stretched to a width and height."""

    def resized(x: np.ndarray, size: tuple[int, int], method: int) -> np.ndarray:
        return np.stack([Image.fromarray(row).resize(size, method) for row in x])

    def apply(s: Setup, _: int) -> Setup:
        s = replace(s, options=s.options | ({"input_shape": tuple(s.inputs(s.x[:1]).shape[1:])} if s.module else {}))
        if stretch:
            large = resized(s.x, stretch, Image.Resampling.LANCZOS)
            return replace(s, originals=large, x=resized(large, s.x.shape[1:3], Image.Resampling.BILINEAR))
        return replace(s, originals=np.pad(s.x, [(0, 0), (margin,) * 2, (margin,) * 2, (0, 0)][: s.x.ndim], "edge"))

    return Step(None, "stretched files" if stretch else "files with a margin", apply)


def resampled(rate: int) -> Step:
    """Stores files at another rate, and gives the flag that reads them rightly."""

    def apply(s: Setup, _: int) -> Setup:
        x = (np.fft.irfft(np.fft.rfft(s.x), rate) * rate / s.rate).clip(-1, 1).astype(np.float32)
        return replace(s, x=x, rate=rate, folder=True, options={"sample_rate": s.rate})

    return Step(None, f"files at {rate} Hz", apply)


def columns(how: str) -> Step:
    """Reorders the columns of DATA, with their names. The training file keeps the right order."""

    def apply(s: Setup, attempt: int) -> Setup:
        usual = np.arange(len(s.columns))
        order = {"sorted": np.argsort(s.columns), "reversed": usual[::-1], "swapped": usual}[how]
        if how == "swapped":
            pair = np.random.default_rng(attempt).choice(order, 2, replace=False)
            order[pair] = pair[::-1]
        return replace(s, x=s.x[:, order], columns=tuple(s.columns[at] for at in order))

    return Step("preprocessing", f"columns {how}", apply)


def relabelled(note: str, order: Sequence[int]) -> Step:
    new = np.array(order)
    return Step("class-order", note, lambda s, _: replace(s, y=new[s.y], train=(s.train[0], new[s.train[1]])))


def exchanged(a: int, b: int, classes: int = 10) -> Step:
    return relabelled(f"classes {a} and {b} exchanged", [{a: b, b: a}.get(n, n) for n in range(classes)])


def named(*names: str) -> Step:
    """Labels are names, which are read in alphabetical order although the model learnt them in this one."""
    return _with("class-order", "names in alphabetical order", names=names)


def known(cause: str, note: str) -> Step:
    """A fault that the model came with."""
    return Step(cause, note, lambda s, _: s)


def retrained(cause: str, note: str, rows: int | None = None, growth: float = 1, **changes: object) -> Step:
    """Trains on the first `rows`, with another head or recipe. Each attempt multiplies the rate by `growth`."""
    design = {key: changes.pop(key) for key in ("head", "classes") if key in changes}

    def apply(s: Setup, attempt: int) -> Setup:
        recipe = s.recipe | changes | {"seed": attempt}
        recipe["rate"] = recipe.get("rate", 3e-3) * growth**attempt
        train = tuple(part[:rows] for part in s.train)
        return fit(replace(s, model=partial(s.model, **design), recipe=recipe, train=train))

    return Step(cause, note, apply)


def rare(label: int) -> Step:
    """Trains on a twentieth of the class's rows, and on fewer at each attempt."""

    def apply(s: Setup, attempt: int) -> Setup:
        own = np.flatnonzero(s.train[1] == label)
        unseen = own[max(2, round(len(own) / 20 / 1.5**attempt)) :]
        train = tuple(np.delete(part, unseen, 0) for part in s.train)
        return fit(replace(s, train=train, rare_class=label, recipe=s.recipe | {"seed": attempt}))

    return Step("class-bias", f"class {label} rare in training", apply)


def _copied(s: Setup, types: tuple[type, ...]) -> tuple[Setup, list[nn.Module]]:
    s = replace(s, module=copy.deepcopy(s.module).requires_grad_(False))
    return s, [layer for layer in s.module.modules() if isinstance(layer, types)]


def statistics(note: str, other: Edit | None = None, middle: int = 0) -> Step:
    """Resets batch norm, or fits it to edited training rows: all of it, or so many adjacent middle layers.

    Each attempt draws the layers again, and every second one applies the edit once more.
    """

    def apply(s: Setup, attempt: int) -> Setup:
        (s, layers), (donor, fitted) = _copied(s, NORMS), _copied(s, NORMS)
        for layer in fitted:
            layer.reset_running_stats()
            layer.train().momentum = None
        if other:
            donor.module(s.inputs(reduce(lambda x, _: other(x), range(1 + attempt // 2), s.train[0][:500])))
        start = np.random.default_rng(attempt).integers(1, len(layers) - middle) if middle else 0
        for at in range(start, start + (middle or len(layers))):
            layers[at].running_mean, layers[at].running_var = fitted[at].running_mean, fitted[at].running_var
        return s

    return Step("batch-norm", note + f" in {middle} middle layers" * bool(middle), apply)


def silenced(layer: int) -> Step:
    """Gives very negative biases to most neurons of the module with this number among those that precede a ReLU."""

    def apply(s: Setup, attempt: int) -> Setup:
        s, parts = _copied(s, (*WEIGHTED, *NORMS, nn.ReLU))
        bias = [parts[at - 1] for at, part in enumerate(parts) if isinstance(part, nn.ReLU)][layer].bias
        draw, count = np.random.default_rng(attempt), int(len(bias) * min(0.65 + 0.05 * attempt, 0.9))
        bias[draw.permutation(len(bias))[:count]] -= torch.tensor(draw.uniform(10, 40, count)).float()
        return s

    return Step("dead-neurons", "very negative biases", apply)


def neuron(how: str) -> Step:
    """Damages the incoming weights of a hidden neuron. Each attempt draws another, and damages it more."""

    def apply(s: Setup, attempt: int) -> Setup:
        s, layers = _copied(s, WEIGHTED)
        draw, gain = np.random.default_rng([attempt, *(s.network + how).encode()]), 1.1**attempt
        weight = layers[draw.integers(len(layers) - 1)].weight
        row = weight[draw.integers(len(weight))]
        noise = torch.tensor(draw.normal(size=row.shape)).float() * weight.std()
        row.copy_({"amplified": 5 * gain * row, "flipped": -gain * row, "noised": row + 3 * gain * noise}[how])
        return s

    return Step("neuron", f"a neuron {how}", apply)


def leaked(share: float, note: str = "exact copies", edit: Edit = np.copy) -> Step:
    def apply(s: Setup, _: int) -> Setup:
        draw, count, x, y = np.random.default_rng(0), round(share * len(s.y)), s.x.copy(), s.y.copy()
        source, target = (draw.permutation(n)[:count] for n in (min(len(s.train[1]), MAX_TRAIN), len(y)))
        x[target], y[target] = edit(s.train[0][source]), s.train[1][source]
        return replace(s, x=x, y=y, with_train=True)

    return Step("leakage", f"{share:.0%} {note}", apply)


def jpeg(x: np.ndarray) -> np.ndarray:
    files = [io.BytesIO() for _ in x]
    for row, file in zip(x, files, strict=True):
        Image.fromarray(row).save(file, "JPEG", quality=80)
    return np.stack([Image.open(file) for file in files])


def grainy(x: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).normal(x, 4).round().clip(0, 255)


def shifted(x: np.ndarray) -> np.ndarray:
    return np.concatenate([x[:, :, :1], x[:, :, :-1]], 2)


def rounded(x: np.ndarray) -> np.ndarray:
    return np.char.mod("%.3g", x).astype(float)
