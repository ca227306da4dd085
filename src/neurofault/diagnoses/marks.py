"""The parts of an input where a mark may lie, each with the way to move it from one input to another."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy.ndimage import median_filter
from scipy.stats import mannwhitneyu, rankdata
from torch import Tensor

from neurofault.core import Space, Subject
from neurofault.diagnoses.traits import as_waves
from neurofault.metrics.transforms import as_data, as_images

ALIKE = 0.06  # of the range. Pixels this near are the same pixel of a mark, even after JPEG.
SHARED = 0.4  # of the donors, that must have a mark, while at most half as great a share of other rows has it
LARGEST = 0.25  # of an input. Moving more could change its true class.
PROMINENT = 20  # times the power of the pitches around it, for a tone


@dataclass(frozen=True)
class Mark:
    """`move(hosts, donors)` gives the hosts with the donors' part. A `central` one may be the class's real content."""

    words: str
    move: Callable[[Tensor, Tensor], Tensor]
    central: bool = False


def _copied(mask: Tensor, hosts: Tensor, donors: Tensor) -> Tensor:
    return donors.where(mask, hosts)


def _recoloured(space: Space, hosts: Tensor, donors: Tensor) -> Tensor:
    """Each channel is a line in the grey value, and a rest. The hosts get the donors' lines, and keep their rest."""

    def line(images: Tensor, at: Tensor) -> Tensor:
        grey, mean = images.mean(1, keepdim=True), images.mean((2, 3), keepdim=True)
        middle = grey.mean((2, 3), keepdim=True)
        slope = ((images - grey) * (grey - middle)).mean((2, 3), keepdim=True)
        return mean - middle + slope / (grey.var((2, 3), keepdim=True) + 1e-3 * span**2) * (at - middle)

    ours, theirs, span = as_images(hosts, space), as_images(donors, space), float(space.span)
    grey = ours.mean(1, keepdim=True)
    return as_data(ours - line(ours, grey) + line(theirs, grey), space).clamp(float(space.low), float(space.high))


def _of_images(space: Space, donors: Tensor, others: Tensor) -> Iterator[Mark]:
    ours, theirs = (as_images(x, space) / float(space.span) for x in (donors, others))
    down, across = torch.meshgrid(*((torch.arange(n).to(ours) + 0.5) / n for n in ours.shape[2:]), indexing="ij")

    def mark(words: str, mask: Tensor, central: bool = False) -> Mark:
        return Mark(words, partial(_copied, as_data(mask[None, None], space)), central)

    def sharing(images: Tensor, pixels: Tensor) -> Tensor:
        return ((images - pixels).abs().amax(1) < ALIKE).float().mean(0)

    share, usual = torch.stack([sharing(ours, one) for one in ours]).max(0)
    stamp = (share >= SHARED) & (sharing(theirs, ours.gather(0, usual.expand_as(ours[:1]))) <= share / 2.5)
    inwards = torch.minimum(0.5 - (down - 0.5).abs(), 0.5 - (across - 0.5).abs())
    if 0 < stamp.float().mean() <= LARGEST:
        y, x = (int(3 * axis[stamp].median()) for axis in (down, across))
        place = f"{('top', '', 'bottom')[y]} {('left', '', 'right')[x]}".strip() or "centre"
        ring = inwards[stamp].median() < 0.1 and min(axis[stamp].std(correction=0) for axis in (down, across)) > 0.25
        yield mark("a frame" if ring else f"a mark at the {place}", stamp, bool(inwards[stamp].median() > 0.22))
    yield mark("a frame", inwards < max(0.06, float(inwards.min()) + 1e-6))
    sides = {"top": down, "bottom": 1 - down, "left": across, "right": 1 - across}
    for name, depth in sides.items():
        yield mark(f"a mark along the {name} edge", depth < 0.16)
    for first, second in ((a, b) for a in ("top", "bottom") for b in ("left", "right")):
        yield mark(f"a mark in the {first} {second} corner", (sides[first] < 0.3) & (sides[second] < 0.3))
    if space.colour:
        yield Mark("a colour cast", partial(_recoloured, space))


def _of_recordings(space: Space, rate: int | None, donors: Tensor, others: Tensor) -> Iterator[Mark]:
    length = max(space.shape)
    axis, shape = 1 + space.shape.index(length), [length if n == length else 1 for n in space.shape]
    time = (torch.arange(length).to(donors) / length).view(shape)

    def tones(x: Tensor) -> np.ndarray:
        """For each 256th of the pitches, the share of the recordings in which it stands out."""
        waves = torch.nn.functional.pad(as_waves(x), (0, 512))
        power = torch.stft(waves, 512, window=torch.hann_window(512).to(x), return_complex=True).abs().square()
        steady = power.mean(2).cpu().numpy()
        return (steady > PROMINENT * median_filter(steady, (1, 25), mode="mirror")).mean(0)

    def band(pitch: float, hosts: Tensor, donors: Tensor) -> Tensor:
        inside = (torch.fft.rfftfreq(length).to(hosts) - pitch).abs() < 2.5 / 512
        change = torch.fft.irfft(torch.fft.rfft((donors - hosts).movedim(axis, -1)) * inside, length)
        return (hosts + change.movedim(-1, axis)).clamp(float(space.low), float(space.high))

    ours, theirs = tones(donors), tones(others)
    if (lead := np.where((ours >= SHARED) & (theirs <= ours / 2.5), ours - theirs, 0)).any():
        pitch = float(np.flatnonzero(lead == lead.max()).mean()) / 512
        tone = band(pitch, 0 * donors, donors).square().flatten(1).sum(1) / donors.square().flatten(1).sum(1)
        whole = bool(tone.nanmedian() > 0.7)  # then the tone is the recording, and no mark on it
        yield Mark(f"a tone near {pitch * rate:,.0f} Hz" if rate else "a tone", partial(band, pitch), whole)
    yield Mark("a sound at the start", partial(_copied, time < 0.06), central=True)
    yield Mark("a sound at the end", partial(_copied, time > 0.94))


def _of_tables(subject: Subject, label: int, donors: Tensor, others: Tensor) -> Iterator[Mark]:
    """Columns in which the donors share a rare value, and the one column that alone tells the class."""
    donors, columns = donors.flatten(1), subject.data.origin.columns
    usual = donors.cpu().mode(0).values.to(donors)
    share, elsewhere = ((x.flatten(1) == usual).float().mean(0).cpu().numpy() for x in (donors, others))
    found = [n for n in np.argsort(elsewhere - share)[:4] if share[n] >= SHARED and elsewhere[n] <= share[n] / 10]
    rows = subject.spread(np.arange(len(subject)), 2000)
    own, values = subject.y[rows] == label, subject.tensors(rows)[0].nan_to_num(0).flatten(1).cpu().numpy()
    if own.sum() >= 10 and (~own).sum() >= 10:
        ranks = rankdata(abs(values - np.median(values[own], 0)), axis=0)
        overlap = (ranks[own].mean(0) - (own.sum() + 1) / 2) / (~own).sum()  # one less the area under the ROC curve
        with np.errstate(invalid="ignore"):  # a constant column has no p-value
            telling = mannwhitneyu(values[own], values[~own]).pvalue < 0.001 / len(overlap)
        # Where other columns tell it as well, the class is only easy. Where none tells anything, that is the task.
        if overlap.min() < 0.01 and (overlap < 0.05).sum() == 1 and np.delete(telling, overlap.argmin()).any():
            found.append(overlap.argmin())
    for column in dict.fromkeys(map(int, found)):
        mask = (torch.arange(len(usual), device=usual.device) == column).view(subject.network.space.shape)
        yield Mark(f"the column {column if columns is None else columns.names[column]}", partial(_copied, mask))


def candidates(subject: Subject, label: int, donors: Tensor, others: Tensor) -> Iterator[Mark]:
    """`donors` are inputs that the model surely takes for the class, and `others` inputs that it does not."""
    space = subject.network.space
    if space.kind == "image":
        return _of_images(space, donors, others)
    if space.kind == "audio":
        return _of_recordings(space, subject.data.sample_rate, donors, others)
    return _of_tables(subject, label, donors, others)
