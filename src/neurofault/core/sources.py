"""Where a model and its data were read from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from torch import nn


@dataclass(frozen=True)
class ModelSource:
    """`write` saves a changed copy of the module in the model's own format, under one of the `suffixes`."""

    format: str = "torch module"
    name: str = ""
    files: tuple[Path, ...] = ()
    write: Callable[[Path, nn.Module], None] | None = None
    suffixes: tuple[str, ...] = (".pt", ".pth", ".th", ".bin", ".ckpt", ".safetensors")
    layer_names: Mapping[str, str] = field(default_factory=dict)  # by parameter, where its own name does not tell
    unloaded: Mapping[str, str] = field(default_factory=dict)  # for each tensor that was not loaded, why not
    weights: str = ""  # the name of the file that its weights were read from, if that was given apart


@dataclass(frozen=True)
class Preprocessor:
    """How a model's own files say that its inputs are prepared."""

    image_size: tuple[int, int] | None = None
    # Resizes and crops bytes of (height, width, channels) as the model's users do. Its repr tells its settings apart.
    resize: Callable[[np.ndarray], np.ndarray] | None = None
    blue_first: bool = False
    sample_rate: int | None = None
    framing: str | None = None  # how a detector's or segmenter's images are brought to its size
    bounds: tuple[float, float] | None = None  # the real numbers that 0 and 255 stand for, in a file that takes bytes


@dataclass(frozen=True)
class DataSource:
    """What a command needs to name the same data again."""

    name: str = "arrays"
    files: tuple[Path, ...] = ()  # all that was read, as absolute paths; a folder stands for everything under it
    flags: tuple[str, ...] = ()  # that the command line loaded the model and this data with
    options: Mapping[str, object] = field(default_factory=dict)  # that `load_data` read a file with
    is_path: bool = False  # the name is one that `load_data` takes
