"""Reads saved failures, from a run folder, its failures.npz or a folder of --export."""

from os import PathLike
from pathlib import Path
from typing import Any

from neurofault.core import Data, sourced
from neurofault.core.errors import InputError
from neurofault.io.data import arrays, failures_csv
from neurofault.io.data.load import load_data

# Failures carry their labels and frozen columns, so these options of the data that they came from do not apply.
NOT_FOR_SUITES = ("labels", "label", "freeze", "drop", "group", "text", "inputs", "masks")


def load_suite(name: str | PathLike[str], **options: Any) -> Data:
    """As `load_data`, but a run folder stands for its saved failures, whatever other data lies in it."""
    path = Path(name).expanduser()
    suite_options = {option: value for option, value in options.items() if option not in NOT_FOR_SUITES}
    suite = path if path.name == arrays.FAILURES else path / arrays.FAILURES
    if suite.exists():
        return sourced(load_data(suite, **suite_options), name=str(name))

    export = failures_csv.find(path)
    if export is not None:
        suite_options.pop("encoding", None)  # An export is always UTF-8.
        columns = failures_csv.columns_of(export)
        data = load_data(export, label=columns.label, text=columns.text, drop=columns.drop, **suite_options)
        return sourced(data, name=str(name))

    if (path / "result.json").exists():
        raise InputError(f"{name} is a run that saved no {arrays.FAILURES}. Give the folder of `check` or `generate`.")
    return load_data(name, **options)
