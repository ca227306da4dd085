"""Ranks the masks that the model contradicts, and finds those that belong to another image."""

import numpy as np

from neurofault.core.region_task import DoubtedLabel, Doubts

FITS = 0.7  # the agreement from which a mask fits an image
LEAD = 0.2  # by which a mask must fit another image better than its own, and than that image's own mask does
LEAST_SHARE = 0.03  # of a mask that is not background, for it to tell one image from another
LEAST_SWAPPED = 4  # masks, unless two have changed places
LARGE = 0.2  # of an image. A smaller difference is less doubtful.
CONTRADICTED = 0.45  # A mask is so if it agrees with the model by less than this share of what masks usually do.
USUALLY_CONTRADICTED = 0.08  # of sound masks, at most
WORKING = 0.6  # the usual agreement, from which a model can speak against a mask
P_VALUE = 0.002
MOST_COMPARED = 300  # masks, of which each is held against every image


def doubts(truth: np.ndarray, answers: np.ndarray, files: list[str]) -> Doubts:
    """Both are (rows, side, side), of each image without its padding. Pixels that are not judged are below 0."""
    background = np.bincount(truth[truth >= 0], minlength=1).argmax()
    answers = np.where(np.isin(answers, truth[truth >= 0]), answers, background)  # masks may label only some classes
    own = np.array([_agreement(mask, answer[None], background)[0] for mask, answer in zip(truth, answers, strict=True)])
    # A model that overlooks an object says less against the mask than one that sees an object elsewhere.
    is_seen = (answers != background) & (truth >= 0)
    unlabelled = (is_seen & (answers != truth)).sum((1, 2)) / is_seen.sum((1, 2)).clip(1)
    differing = ((answers != truth) & (truth >= 0)).mean((1, 2))
    by_row = (1 - own) * (0.3 + 0.7 * unlabelled) * np.sqrt((differing / LARGE).clip(max=1))

    labels = []
    usual = float(np.median(own))
    for row in np.argsort(-by_row, kind="stable")[:MOST_COMPARED].tolist():
        if own[row] > usual - LEAD / 2:
            continue
        fits = _agreement(truth[row], answers, background)
        other = int(np.where(fits >= own + LEAD, fits, 0).argmax())
        is_telling = ((truth[row] != background) & (truth[row] >= 0)).mean() >= LEAST_SHARE
        if is_telling and fits[other] >= max(FITS, own[row] + LEAD, own[other] + LEAD):
            by_row[row] = max(by_row[row], fits[other])
            labels.append(DoubtedLabel(row, "of another image", float(by_row[row]), {"fits": files[other]}))
        elif own[row] < CONTRADICTED * usual:
            labels.append(DoubtedLabel(row, "contradicted", float(by_row[row])))
    labels.sort(key=lambda label: -label.doubt)
    return _with_evidence(by_row, labels, own, files)


def _agreement(mask: np.ndarray, answers: np.ndarray, background: np.integer) -> np.ndarray:
    """The IoU of all that is not the background, for each of the answers. It is 1 where both have nothing else."""
    union = ((mask != background) | (answers != background)) & (mask >= 0)
    return ((union & (answers == mask)).sum((1, 2)) + 1) / (union.sum((1, 2)) + 1)


def _with_evidence(by_row: np.ndarray, labels: list[DoubtedLabel], own: np.ndarray, files: list[str]) -> Doubts:
    from scipy.stats import binom

    swapped = [label for label in labels if "fits" in label.details]
    usual = float(np.median(own))
    pairs = {(files[label.row], label.details["fits"]) for label in swapped}
    has_exchange = any((second, first) in pairs for first, second in pairs)
    if usual >= WORKING and (has_exchange or len(swapped) >= LEAST_SWAPPED) and len(swapped) >= len(own) / 50:
        evidence = (
            f"{len(swapped):,} of the {len(own):,} masks fit what the model sees in another image, and not their own."
        )
        return Doubts(by_row, labels, "Some masks belong to other images", evidence)
    evidence = ""
    sure = [label for label in labels if label.doubt > 0.6]
    if usual >= WORKING and binom.sf(len(sure) - 1, len(own), USUALLY_CONTRADICTED) < P_VALUE:
        evidence = (
            f"In {len(sure):,} of the {len(own):,} images the model sees objects where the mask has others or none. "
            f"With the usual mask it agrees by an IoU of {usual:.0%}."
        )
    return Doubts(by_row, labels, "Many of the masks do not fit their images", evidence)


def cut_to_frames(maps: np.ndarray, frames: np.ndarray, canvas: tuple[int, int], side: int) -> np.ndarray:
    """Maps of the whole canvas, as (rows, side, side) of each image alone."""
    parts = []
    for one, (left, top, width, height) in zip(maps, frames, strict=True):
        middles = (np.arange(side) + 0.5) / side
        lines = ((top + middles * height) * one.shape[0] / canvas[0]).astype(int)
        columns = ((left + middles * width) * one.shape[1] / canvas[1]).astype(int)
        parts.append(one[lines[:, None], columns])
    return np.stack(parts)
