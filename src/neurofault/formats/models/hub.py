"""Hugging Face image classifiers, by name or from a folder."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from neurofault.base.errors import InputError, brief, require
from neurofault.core import Guess, Model, ModelOrigin
from neurofault.formats.models import foreign
from neurofault.formats.models.checkpoint import refusal
from neurofault.formats.models.processor import Processor
from neurofault.formats.models.states import some

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the hub, the file system and the parsers each raise their own
        if "trust_remote_code" in str(error):
            raise refusal(name, "comes with its own Python code") from error
        cure = "Install what it lacks" if isinstance(error, ImportError) else "Check the name, and that no file is lost"
        raise InputError(f"Cannot load {name} as a Hugging Face image classifier: {brief(error)}. {cure}.") from error


def _file(name: str, file: str) -> Path:
    folder = Path(name)
    if folder.is_dir() and not (folder / file).exists():
        raise InputError(
            f"{name} is a folder without {file}. Give a model's file, or a folder to which both the model "
            "and its image processor were written with save_pretrained."
        )
    return folder / file if folder.is_dir() else Path(require("transformers", "hf").utils.cached_file(name, file))


def read(name: str, trust: bool) -> Model:
    folder = Path(name).expanduser()
    name = str(folder) if folder.is_dir() else name
    with _loading(name):
        config = _file(name, CONFIG)
        foreign.refuse_other_tasks(name, json.loads(config.read_bytes()))
        settings = _file(name, PREPROCESSOR).read_bytes()
        transformers = require("transformers", "hf")
        transformers.logging.disable_progress_bar()
        module, report = transformers.AutoModelForImageClassification.from_pretrained(
            name, trust_remote_code=trust, output_loading_info=True
        )
        own = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=trust)
    if missing := report["missing_keys"]:
        raise InputError(f"{name} has no weights for {some(missing)}. Give a trained classifier.")
    guesses = []
    if unused := report["unexpected_keys"]:
        sentence = f"The model has no place for {len(unused)} of the tensors in {name}, left unused: {some(unused)}."
        guesses.append(Guess("weights", sentence, "MODEL", doubtful=True))
    channels = getattr(module.config, "num_channels", 3)
    processor, sharding = Processor(own, channels, name), _sharding(config.parent)

    def write(path: Path, changed: Any) -> None:
        changed.save_pretrained(path, **sharding)
        (path / PREPROCESSOR).write_bytes(settings)
        for file in path.glob("*.safetensors"):  # which only their owner could read
            shutil.copymode(path / PREPROCESSOR, file)

    files = (folder, *sorted(folder.iterdir())) if folder.is_dir() else ()
    origin = ModelOrigin(
        "Hugging Face", "", files, write, (), image_size=processor.size, processor=processor,
        blue_first=processor.blue_first, guesses=tuple(guesses),
    )  # fmt: skip
    classes = [str(module.config.id2label[number]) for number in range(module.config.num_labels)]
    named = len(classes) > 1 and classes[0] != "LABEL_0"
    return Model(
        module,
        mean=processor.mean,
        std=processor.std,
        classes=classes if named else None,
        input_shape=(channels, None, None),
        origin=origin,
    )


def _sharding(folder: Path) -> dict[str, int]:
    """The option of `save_pretrained` that gives shards as large as those in the folder."""
    sizes = []
    for shard in folder.glob("model-*-of-*.safetensors"):
        with shard.open("rb") as file:  # eight bytes give the length of the header, and the rest is tensors
            sizes.append(shard.stat().st_size - 8 - int.from_bytes(file.read(8), "little"))
    return {"max_shard_size": max(sizes)} if sizes else {}
