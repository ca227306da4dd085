"""A subject as it would be if the user had given other options."""

import copy
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from neurofault.core import Data, Need, Network, Reading, Subject, here
from neurofault.core.options import AFTER_MODEL, OF_DATA, OF_TARGETS
from neurofault.io.data import audio, images
from neurofault.io.data.image_files import Images
from neurofault.io.data.regions import load as regions
from neurofault.io.fitting.fit import fit
from neurofault.io.fitting.preprocessing import preprocessing, rearranged
from neurofault.io.fitting.scale import space_of
from neurofault.io.models.load import with_options
from neurofault.modalities.several import unpacked


def variant(subject: Subject, options: Mapping[str, Any]) -> Subject:
    """Returns the subject with these options. The network's layers are not looked for again.

    It raises `InputError` where the model refuses the data in that form.
    """
    if subject.network.offers(Need.REGIONS):
        return _with_regions(subject, options)
    network = subject.network
    data = subject.data
    model_options = {key: value for key, value in options.items() if key not in OF_DATA}
    model = with_options(network.model, model_options)
    space = space_of(unpacked(data), model.bounds) if "bounds" in options else network.space.main
    order = None if network.preprocess.transform else rearranged(model, space, data.columns)
    old_shape = network.preprocess.shape or space.shape
    new_shape = space.shape if order is None else order.shape

    if options.keys() <= {"classes", *OF_TARGETS}:
        network = replace(network, model=model)
    elif options.keys() & {*OF_DATA, "pooling"} or network.preprocess.feed or new_shape != old_shape:
        # More changes than the steps of the preprocessing, so the data is fitted to the model again.
        reading, data = fit(model, _decoded(unpacked(data), options), network.device)
        network = _reading_so(network, reading)
    else:
        steps = preprocessing(model, space, order, network.preprocess.layout, network.device)
        network = replace(network, model=model, space=space, preprocess=steps)

    network = replace(network, task=network.task.with_options(network, data))
    changed = replace(subject, network=network, data=data, given=None, runner=here)
    if "classes" not in options:
        return changed
    targets = network.task.targets(data, network.model)
    return replace(changed, y=targets.y[subject.index], names=targets.names)


def _reading_so(network: Network, reading: Reading) -> Network:
    network = replace(network, **{item.name: getattr(reading, item.name) for item in fields(Reading)})
    return replace(network, backend=network.backend.with_reading(reading))


def _with_regions(subject: Subject, options: Mapping[str, Any]) -> Subject:
    """Boxes and masks follow the framing of their images, so the targets are made anew."""
    network = subject.network
    model = with_options(network.model, {key: value for key, value in options.items() if key not in OF_DATA})
    data = regions.with_options(subject.data, options)
    if "size" in options:
        reading, data = fit(model, data, network.device)
        network = _reading_so(network, reading)
    elif options.keys() <= set(AFTER_MODEL):
        network = replace(network, model=model)
    else:
        space = space_of(data, model.bounds)
        steps = preprocessing(model, space, rearranged(model, space, None), network.preprocess.layout, network.device)
        network = replace(network, model=model, space=space, preprocess=replace(steps, feed=network.preprocess.feed))
    network = replace(network, task=network.task.with_options(network, data))
    targets = network.task.targets(data, model)
    y = targets.y[subject.index]
    return replace(subject, network=network, data=data, y=y, names=targets.names, given=None, runner=here)


def _decoded(data: Data, options: Mapping[str, Any]) -> Data:
    """Returns a copy of the data with another sample rate, size or framing.

    Files are decoded anew with those options, and arrays are converted.
    """
    x = data.x
    data = copy.copy(data)
    if "sample_rate" in options:
        if isinstance(x, audio.Clips):
            data.x = replace(x, given_rate=options["sample_rate"])
        else:
            data = audio.resampled(data, options["sample_rate"])
    if "size" in options:
        size = options["size"]
        if isinstance(x, Images):
            data.x = replace(x, size=(size, size), size_given=True)
        else:
            data.x = getattr(x, "array", x)  # an array that was resized before is resized from its original
            data = images.resized(data, size)
    if options.keys() & {"size", "crop", "resize"}:
        current_crop = getattr(x, "crop", None)
        current_resize = "squeeze" if getattr(x, "squeeze", False) else None
        data = images.framed(data, options.get("crop", current_crop), options.get("resize", current_resize))
    return data
