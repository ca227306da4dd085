"""preprocessing: how a detector or a segmenter is fed, and how its outputs are turned into boxes."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from neurofault.core import Cure, Subject
from neurofault.core.annotations import has_ruler
from neurofault.core.options import BOX_FORMATS, FRAMINGS, OF_DECODING, Options
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.causes.preprocessing.experiment import expectations
from neurofault.diagnosis.causes.preprocessing.pipeline import in_own_pipeline
from neurofault.diagnosis.causes.preprocessing.search import changes_among
from neurofault.diagnosis.causes.regions.trials import Trials, task_of
from neurofault.diagnosis.experiments import Complexity, Experiments, Proposal, Proposed, Turn
from neurofault.diagnosis.journal import OPTIONS, recalled
from neurofault.diagnosis.outcome import NotFound
from neurofault.diagnosis.variants import variant
from neurofault.io.data.image_files import input_size

ROUNDS = 3  # each adds one change
IMAGENET = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
CAFFE = [103.939, 116.779, 123.68]  # for blue first
PADS = (114, 0)
SIZES = (256, 320, 416, 512, 640, 1024)
SCALE = ("bounds", "mean", "std")
ADDED_P_VALUE = 0.2  # of one change's gain beside the others, on the rows that chose it
FRAMING_WORDS = {
    "letterbox": "images that keep their aspect ratio, padded to the right and below",
    "letterbox-middle": "images that keep their aspect ratio, padded on both sides",
    "squeeze": "images stretched to its size, without padding",
}


def propose(case: Case) -> Proposed:
    if case.nothing_to_gain:
        return NotFound()
    options = recalled(case, "options", OPTIONS, partial(_best_options, case))
    if not options:
        return NotFound()
    subject = case.subject
    return Proposal(
        "preprocessing",
        Cure(options=options),
        Complexity.REARRANGEMENT if options.keys() == {"channels"} else Complexity.ADJUSTMENT,
        _summary(subject, options),
        "Read that way" if options.keys() <= set(OF_DECODING) else "Fed that way",
        advice=_advice(subject, options),
        needs_partner=subject.near_chance,
    )


def _best_options(case: Case) -> Options:
    trials = Trials(case)
    options: Options = {}
    for _ in range(ROUNDS):
        subject = trials.answers(options).subject
        decodings = _decodings(subject)
        best = trials.winner(options, decodings, "ways to read the boxes") if decodings else options
        if best is options or trials.quality(best) < 2 * trials.quality(options):
            fed = trials.winner(options, list(_feedings(subject, options)), "ways to feed the model")
            best = max(best, fed, key=trials.quality)
        if best is options:
            break
        options = best
    return changes_among(case.subject, _without_needless(trials, options))


def _decodings(subject: Subject) -> list[Options]:
    """Reading the model's boxes as wrongly as the labels are read would make the two agree."""
    annotations: Any = subject.data.annotations
    decodings = task_of(subject).decodings(subject.network.model)
    if decodings and any(rereading.evidence for rereading in annotations.rereadings(subject.data.x)):
        return [options for options in decodings if "output_boxes" not in options]
    return decodings


def _scale(top: int, mean: list[float], std: list[float]) -> Options:
    return {"bounds": (0.0, float(top)), "mean": mean, "std": std}


def _feedings(subject: Subject, taken: Options) -> Iterator[Options]:
    """Each differs from how the subject is fed. Networks from OpenCV's world want blue first with their scale."""
    model = subject.network.model
    mean, std = IMAGENET
    up_to_255 = _scale(255, [0.0], [1.0])
    blue_first = {"channels": "bgr"}
    found: list[Options] = []
    if not taken.keys() & SCALE:
        found += [_scale(1, [0.0], [1.0]), up_to_255, _scale(1, [0.5], [0.5])]
    if subject.modality.colour_axis(subject.network.space) is not None:
        found.append({"channels": "rgb" if model.channels == "bgr" else "bgr"})
        if not taken.keys() & SCALE:
            found += [_scale(1, mean, std), _scale(255, CAFFE[::-1], [1.0]), _scale(255, [127.5], [1.0])]
            found += [
                {**blue_first, **scale}
                for scale in (up_to_255, _scale(1, mean[::-1], std[::-1]), _scale(255, CAFFE, [1.0]))
            ]
    x = subject.inputs(np.zeros(1, int))
    yield from (options for options in found if changes_among(subject, options) and not _is_same(subject, options, x))
    yield from _framings(subject)


def _is_same(subject: Subject, options: Options, x: Tensor) -> bool:
    """One scale can be written in several ways."""
    other = variant(subject, options)
    own = subject.network.preprocess(x)
    return bool((other.network.preprocess(other.inputs(np.zeros(1, int))) - own).norm() < 0.02 * own.norm())


def _framings(subject: Subject) -> Iterator[Options]:
    if has_ruler(subject.data):
        return
    photos: Any = subject.data.x
    frames = photos.frames
    sides = photos.file_sizes
    if (sides[:, 0] * photos.size[0] != sides[:, 1] * photos.size[1]).any():
        yield from ({"resize": framing} for framing in FRAMINGS if framing != photos.framing)
    if (frames[:, 2:] != photos.size[::-1]).any():
        yield from ({"pad": pad} for pad in PADS if pad != photos.pad)
    if photos.size_given and input_size(subject.network.model) is None:
        yield from ({"size": size} for size in SIZES if (size, size) != photos.size)


def _without_needless(trials: Trials, options: Options) -> Options:
    """Once one change has cured the model, one of the many others still helps a little, by luck."""
    groups = [SCALE, *((name,) for name in options if name not in SCALE)]
    for names in reversed(groups):
        fewer = {name: value for name, value in options.items() if name not in names}
        if not fewer or fewer == options or trials.quality(fewer) < 0.8 * trials.quality(options):
            continue
        if trials.effect(fewer, options).p_value > ADDED_P_VALUE:
            options = fewer
    return options


def _summary(subject: Subject, options: Options) -> str:
    wanted = expectations(subject, {name: value for name, value in options.items() if name != "resize"})
    if "resize" in options:
        wanted.append(FRAMING_WORDS[options["resize"]])
    if "pad" in options:
        wanted.append(f"padding of the grey level {options['pad']}")
    sentences = [f"The model expects {' and '.join(wanted)}"] if wanted else []
    if "output_boxes" in options:
        sentences.append(f"The model writes its boxes as {BOX_FORMATS[options['output_boxes']]}")
    if "output_frame" in options:
        sentences.append(_of_frame(options["output_frame"]))
    if "nms" in options:
        sentences.append("Overlapping boxes of one object are not suppressed as they should be (NMS)")
    if "score_threshold" in options:
        sentences.append("The score threshold drops boxes that are right")
    return ". ".join(sentences)


def _of_frame(frame: str) -> str:
    framing, _, side = frame.partition(":")
    if framing not in FRAMINGS:
        return "The model's boxes are in its input's pixels already"
    if not side:
        return "The model's boxes still hold the padding of its own letterbox"
    verb = "stretches" if framing == "squeeze" else "letterboxes"
    return f"The model {verb} each image to {side} pixels, and does not undo that in its boxes"


def _advice(subject: Subject, options: Options) -> str:
    of_pixels = {name: value for name, value in options.items() if name in (*SCALE, "channels")}
    sentences = [in_own_pipeline(subject, of_pixels)] if of_pixels else []
    if options.keys() & {"resize", "pad", "size"}:
        sentences.append("In your own pipeline, resize the images in that way, and undo it in the model's answers.")
    if options.keys() & {"output_boxes", "output_frame"}:
        sentences.append("In your own pipeline, convert the boxes to corners in the pixels of the original image.")
    if "nms" in options:
        sentences.append(f"In your own pipeline, apply NMS within each class, at an IoU of about {options['nms']}.")
    if "score_threshold" in options:
        sentences.append("Keep a high threshold for showing boxes, and measure AP with a low one.")
    return " ".join(sentences)


EXPERIMENTS = Experiments(cures={Turn.QUICK: propose})
