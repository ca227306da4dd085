"""Loads the models and the data that a command line names."""

from pathlib import Path

import neurofault as nf
from neurofault.cli import flags
from neurofault.cli.flags import Arguments
from neurofault.core import sourced
from neurofault.core.errors import InputError
from neurofault.core.options import as_typed
from neurofault.io.data.suites import load_suite

OF_DATA_ALONE = ("split", "limit", "labels", "masks")  # no other data set is read with these


def load(command: str, arguments: Arguments) -> tuple[nf.Model, nf.Data | None]:
    """Takes the model, the data and their flags out of the arguments.

    Any other model or data is loaded with the same flags, and takes the place of its name among the arguments.
    """
    model_flags = flags.taken(arguments, flags.MODEL_OPTIONS)
    data_flags = flags.taken(arguments, flags.DATA_OPTIONS)
    model_name = arguments.pop("model")
    model = nf.load_model(model_name, strict=command != "diagnose", **model_flags)

    data = None
    if "data" in arguments:
        read = load_suite if command == "replay" else nf.load_data
        data = read(arguments.pop("data"), **data_flags)
        data = sourced(data, flags=tuple(as_typed(model_flags | data_flags)))

    _load_other_models(command, arguments, model_name, model_flags)
    _load_other_data(arguments, data_flags)
    if "baseline" in arguments:
        arguments["baseline"] = Path(arguments["baseline"])
    return model, data


def _load_other_models(command: str, arguments: Arguments, model_name: str, model_flags: Arguments) -> None:
    weights = arguments.pop("against_weights", None)
    shared: Arguments = model_flags | {"weights": weights, "weights_key": None}
    has_second = "against" in arguments or bool(weights)
    if command == "diff":
        shared.pop("input_shape", None)  # the other format may have another layout
        if not has_second:
            raise InputError("diff compares two models. Name the other one with --against.")
    if has_second:
        arguments["against"] = nf.load_model(arguments.get("against", model_name), **shared)
    if "peers" in arguments:
        arguments["peers"] = [nf.load_model(peer, **shared) for peer in arguments["peers"]]


def _load_other_data(arguments: Arguments, data_flags: Arguments) -> None:
    shared = {name: value for name, value in data_flags.items() if name not in OF_DATA_ALONE}
    splits = {"holdout": "test", "train": "train", "profile": arguments.pop("profile_split", "train")}
    for name, split in splits.items():
        if name in arguments:
            arguments[name] = _other_data(arguments[name], split, shared)


def _other_data(path: str, split: str, data_flags: Arguments) -> nf.Data:
    try:
        return nf.load_data(path, split=split, **data_flags)
    except InputError:  # only the data itself needs to have the columns of --group
        if not data_flags.get("group"):
            raise
    ungrouped = {name: value for name, value in data_flags.items() if name != "group"}
    return nf.load_data(path, split=split, **ungrouped)
