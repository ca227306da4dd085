"""Says the options of a cure as the lines to change in the user's own pipeline."""

import numpy as np

from neurofault.core import Need, Subject
from neurofault.core.normalisation import Normalisation
from neurofault.core.options import Options
from neurofault.diagnosis.variants import variant
from neurofault.modalities.scalings import repeated

LINES = {
    "channels": "reverse the colours before you normalise, as with image[..., ::-1] or cv2.COLOR_BGR2RGB",
    "transpose": "swap height and width, as with image.swapaxes(0, 1)",
    "invert": "invert the pixels before you normalise, as with 255 - image",
    "crop": "resize to the model's size divided by {crop:g}, and then take a CenterCrop of that size",
    "size": "use Resize({size})",
    "sample_rate": "resample to {sample_rate} Hz",
    "pooling": "pool the tokens by {pooling}",
    "columns": "select the columns in that order, as with frame[columns]",
}
RESIZES = {"squeeze": "resize to (height, width), without a crop", "crop": "resize the shorter side, and then crop"}


def in_own_pipeline(subject: Subject, options: Options) -> str:
    lines = [line.format(**options) for name, line in LINES.items() if name in options]
    if "resize" in options:
        lines.append(RESIZES[options["resize"]])
    if options.keys() & {"mean", "std", "bounds"}:
        lines.append(_scaling(subject, options))
    return f"In your own pipeline, {', and '.join(lines)}."


def _scaling(subject: Subject, options: Options) -> str:
    network = variant(subject, {name: options[name] for name in options.keys() & {"mean", "std", "bounds"}}).network
    space = network.space.main
    mean = np.ravel(0.0 if network.model.mean is None else network.model.mean)
    std = np.ravel(1.0 if network.model.std is None else network.model.std)

    stored = subject.data.normalisation
    if Need.PICTURES not in space.modality.offers or not (stored or space.max_value or space.span == 1):
        return "give the model (x - mean) / std, with those numbers"
    so_far = stored or Normalisation((float(-space.low / space.span),), (float(1 / space.span),))
    wanted = so_far.then(Normalisation(*(tuple(values.tolist()) for values in np.broadcast_arrays(mean, std))))
    once = repeated(stored) if stored else None
    if once and once.is_close(wanted):
        return f"apply {once} once, and not twice"
    if wanted.is_close(Normalisation((0.0,), (1.0,))):
        return "keep the pixels from 0 to 1, as ToTensor() gives them, without Normalize"
    if wanted.is_close(Normalisation((0.0,), (1 / 255,))):
        return "keep the pixels from 0 to 255, and do not divide them by 255"
    return f"follow ToTensor() with {wanted}, and no other scaling"
