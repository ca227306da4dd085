"""leakage: rows of the data are in the training data too, exactly or nearly.

A row is a near copy if it lies far nearer to a training row than any other training row does. The same test among the
training rows themselves tells how often that happens without a leak, as it does in a table of few distinct rows.
"""

import itertools
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from neurofault.base.statistics import share_test
from neurofault.core import Space, Subject
from neurofault.diagnoses.case import P_VALUE, Case, Proof
from neurofault.metrics.transforms import as_images

NEAR = 0.4  # a copy's distance from its original, as a share of the distance from that to the next training row
SIDE = 32  # images are compared at this size at most
TRAIN_ROWS, ROWS, CONTROLS = 50_000, 20_000, 1000
LEAST_SHARE = 0.01  # public test sets have up to a few near copies in a hundred, which change no conclusion


def _views(x: Tensor, space: Space, scale: Tensor, shifted: bool) -> Tensor:
    """(rows, views, features), in which a copy stays near its original after recompression, noise, gain or a shift."""
    if space.kind == "image":
        images = as_images(x, space)
        images = F.adaptive_avg_pool2d(images, (min(images.shape[2], SIDE), min(images.shape[3], SIDE)))
        views = images[:, None]
        if min(images.shape[2:]) > 8:
            smooth, (height, width) = F.avg_pool2d(images, 2, 1), images.shape[2:]
            offsets = itertools.product(range(3), repeat=2) if shifted else [(1, 1)]
            views = torch.stack([smooth[:, :, a : a + height - 3 : 2, b : b + width - 3 : 2] for a, b in offsets], 1)
        return F.normalize(views.flatten(2) - views.flatten(2).mean(2, keepdim=True), dim=2)
    if space.kind == "audio":
        waves = F.pad(x.flatten(1), (0, 256))
        spectra = torch.stft(waves, 256, 128, window=torch.hann_window(256).to(x), return_complex=True).abs()
        return F.normalize(F.adaptive_avg_pool2d(spectra, (32, 32)).flatten(1))[:, None]
    if space.kind == "text":  # as bags of tokens, hashed
        tokens = x[:, 0].long()
        signs = (tokens >= 0) * (1.0 - 2 * (tokens * 2654435761 >> 20 & 1))
        return F.normalize(x.new_zeros(len(x), 1024).scatter_add_(1, tokens % 1021, signs))[:, None]
    return (x / scale).nan_to_num(0).flatten(1)[:, None]


def _described(subject: Subject, rows: np.ndarray, space: Space, scale: Tensor, shifted: bool = False) -> Tensor:
    size = max(2**22 // math.prod(space.shape), 1)
    parts = (subject.tensors(rows[start : start + size])[0] for start in range(0, len(rows), size))
    return torch.cat([_views(x, space, scale, shifted) for x in parts])


def _near_copies(views: Tensor, train: Tensor, own: Tensor | None = None) -> np.ndarray:
    """`own` gives each row's place among the training rows, where it is one of them."""
    found, size = [], max(2**25 // (len(train) * views.shape[1]), 1)
    for start in range(0, len(views), size):
        part = views[start : start + size]
        distances = torch.cdist(part.flatten(0, 1), train).view(len(part), -1, len(train)).amin(1)
        itself = None if own is None else own[start : start + size, None]
        original = (distances if itself is None else distances.scatter(1, itself, torch.inf)).argmin(1)
        gap = (part - train[original][:, None]).norm(dim=2).amin(1)
        around = torch.cdist(train[original], train)
        around = around if itself is None else around.scatter(1, itself, torch.inf)
        same = around <= 1e-3 * train[original].norm(dim=1, keepdim=True)  # repeats of the original itself
        found.append(gap <= NEAR * around.masked_fill(same, torch.inf).amin(1))
    return torch.cat(found).cpu().numpy()


def test(case: Case) -> Proof | None:
    subject, train, space = case.subject, case.train, case.subject.network.space
    assert train is not None
    known, rows = train.spread(np.arange(len(train)), TRAIN_ROWS), case.rows(np.arange(len(subject)), ROWS)
    scale = (
        train.tensors(known[:CONTROLS])[0].nan_to_num(0).std(0).clamp_min(1e-12)
        if space.kind == "table"
        else torch.tensor(1.0)
    )
    library = _described(train, known, space, scale)[:, 0]
    centre = library.mean(0)  # distances are rounded less near the origin
    copies = rows[_near_copies(_described(subject, rows, space, scale, True) - centre, library - centre)]
    places = np.random.default_rng(subject.seed).permutation(len(known))[:CONTROLS]
    controls = _described(train, known[places], space, scale, True) - centre
    usual = _near_copies(controls, library - centre, train.network.tensor(places))
    share, exact = len(copies) / len(rows), np.flatnonzero(np.isin(subject.checksums, train.checksums))
    # Training data is often repeated on purpose. Among inputs of many numbers, no exact copy is ever chance.
    plain = (
        library.shape[1] >= 64 and space.kind in ("image", "audio") and len(exact) >= max(LEAST_SHARE * len(subject), 3)
    )
    if not plain and (
        share < LEAST_SHARE + 1.5 * usual.mean()
        or share_test(len(copies), len(rows), usual.sum(), len(usual)) > P_VALUE
    ):
        return None
    leaked, passed = np.isin(np.arange(len(subject)), [*copies, *exact]), subject.evaluation.passed
    summary = f"{leaked.sum():,} of the {len(subject):,} rows are in the training data too"
    evidence = (
        f"{len(exact):,} are exact copies, and the others near ones. Accuracy is {passed[leaked].mean():.1%} on them"
    )
    evidence += f", and {passed[~leaked].mean():.1%} on the rest." if not leaked.all() else "."
    if len(known) < len(train) or len(rows) < len(subject):
        evidence += f" Near copies were sought among {len(rows):,} rows and {len(known):,} training rows."
    advice = "Remove those rows from the data or from training, and judge the model on the rest."
    return Proof("leakage", summary, evidence, details={"rows": subject.index[leaked].tolist()}, advice=advice)
