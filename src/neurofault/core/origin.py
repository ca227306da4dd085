"""What the files of a model and of its data said about them, and what had to be guessed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from torch import nn

from neurofault.core.columns import Columns


@dataclass(frozen=True)
class Guess:
    """One decision about the user's files that the files did not settle."""

    topic: str  # kind, scale, layout, labels, output, weights or files
    sentence: str  # what was decided
    option: str  # the flag that decides otherwise
    doubtful: bool = False  # every command then repeats the sentence as a note


@dataclass(frozen=True)
class ModelOrigin:
    """`write` saves a changed copy of the module in the model's own format, under one of the `suffixes`."""

    format: str = "torch module"
    name: str = ""
    files: tuple[Path, ...] = ()
    write: Callable[[Path, nn.Module], None] | None = None
    suffixes: tuple[str, ...] = (".pt", ".pth", ".th", ".bin", ".ckpt", ".safetensors")
    layer_names: Mapping[str, str] = field(default_factory=dict)  # by parameter, where its own name does not tell
    image_size: tuple[int, int] | None = None
    # Resizes and crops bytes of (height, width, channels) as the model's users do. Its repr tells its settings apart.
    processor: Callable[[np.ndarray], np.ndarray] | None = None
    sample_rate: int | None = None
    blue_first: bool = False
    guesses: tuple[Guess, ...] = ()


@dataclass(frozen=True)
class DataOrigin:
    name: str = "arrays"
    files: tuple[Path, ...] = ()  # all that was read, as absolute paths; a folder stands for everything under it
    flags: tuple[str, ...] = ()  # that the command line loaded the model and this data with
    columns: Columns | None = None
    headings: tuple[str, ...] = ()  # of the columns of a DataFrame of numbers
    # By name and in the user's order: all inputs of a row, where it has several. `x` is the one that is None here.
    inputs: Mapping[str, np.ndarray | None] = field(default_factory=dict)
    multi_label: bool = False
    groups: Mapping[str, np.ndarray] = field(default_factory=dict)  # by column, each row's group as text
    kind: str | None = None  # and `max_value`, where the user or a saved suite says so
    max_value: int | None = None
    seeds: np.ndarray | None = None  # in a failure suite, the seed that each row came from
    all_labels: np.ndarray | None = None  # after --limit: how labels are counted is still decided on all rows
    guesses: tuple[Guess, ...] = ()
