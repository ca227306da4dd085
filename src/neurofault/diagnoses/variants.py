"""A subject as it would be if the user had given other options."""

import copy
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from neurofault.core import Data, Reading, Subject, here
from neurofault.formats.data import audio, images
from neurofault.reading.fitting import fit
from neurofault.reading.labels import labels_of
from neurofault.reading.preprocessing import preprocessing, rearranged
from neurofault.reading.scale import space_of
from neurofault.reading.several import unpacked

OF_DATA = ("size", "crop", "resize", "sample_rate")  # the other options are the model's


def _decoded(data: Data, options: Mapping[str, Any]) -> Data:
    data, x = copy.copy(data), data.x
    if "sample_rate" in options and isinstance(x, audio.Clips):
        data.x = replace(x, given_rate=options["sample_rate"])
    elif "sample_rate" in options:
        data = audio.resampled(data, options["sample_rate"])
    if "size" in options and isinstance(x, images.Images):
        data.x = replace(x, size=(options["size"],) * 2, size_given=True)
    elif "size" in options:
        data.x = getattr(x, "array", x)
        data = images.resized(data, options["size"])
    if options.keys() & {"size", "crop", "resize"}:
        resize = options.get("resize", "squeeze" if getattr(x, "squeeze", False) else None)
        data = images.framed(data, options.get("crop", getattr(x, "crop", None)), resize)
    return data


def variant(subject: Subject, options: Mapping[str, Any]) -> Subject:
    """Raises `InputError` where the model refuses the data in that form. The layers are not looked for again."""
    network, data = subject.network, subject.data
    model = replace(network.model, **{key: value for key, value in options.items() if key not in OF_DATA})
    space = space_of(unpacked(data), model.bounds) if "bounds" in options else network.space.main
    order = None if network.preprocess.transform else rearranged(model, space, data.origin.columns)
    arranged = network.preprocess.shape or space.shape
    if options.keys() <= {"classes"}:
        network = replace(network, model=model)
    elif (
        options.keys() & OF_DATA
        or network.preprocess.feed
        or arranged != (space.shape if order is None else order.shape)
    ):
        reading, data = fit(model, _decoded(unpacked(data), options), network.device)
        network = replace(network, **{item.name: getattr(reading, item.name) for item in fields(Reading)})
    else:
        steps = preprocessing(model, space, order, network.preprocess.layout, network.device)
        network = replace(network, model=model, space=space, preprocess=steps)
    changed = replace(subject, network=network, data=data, given=None, runner=here)
    if "classes" not in options:
        return changed
    labels = labels_of(data, network)
    return replace(changed, y=labels.y[subject.index], names=labels.names)
