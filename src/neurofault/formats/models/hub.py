"""Hugging Face classifiers of images and of text, by name or from a folder."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from neurofault.base.errors import InputError, brief, require
from neurofault.core import Guess, Model, ModelOrigin
from neurofault.formats.models import foreign
from neurofault.formats.models.checkpoint import refusal
from neurofault.formats.models.processor import Processor
from neurofault.formats.models.states import some

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
SEVERAL_LABELS = "multi_label_classification"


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
        raise InputError(f"Cannot load {name} as a Hugging Face classifier: {brief(error)}. {cure}.") from error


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
        foreign.refuse_other_tasks(name, said := json.loads(config.read_bytes()))
        text = foreign.is_text_classifier(said)
        settings = b"" if text else _file(name, PREPROCESSOR).read_bytes()
        transformers = require("transformers", "hf")
        transformers.logging.disable_progress_bar()
        kind = transformers.AutoModelForSequenceClassification if text else transformers.AutoModelForImageClassification
        module, report = kind.from_pretrained(name, trust_remote_code=trust, output_loading_info=True)
        front = transformers.AutoTokenizer if text else transformers.AutoImageProcessor
        own = front.from_pretrained(name, trust_remote_code=trust)
    if missing := report["missing_keys"]:
        raise InputError(f"{name} has no weights for {some(missing)}. Give a trained classifier.")
    guesses = []
    if unused := report["unexpected_keys"]:
        sentence = f"The model has no place for {len(unused)} of the tensors in {name}, left unused: {some(unused)}."
        guesses.append(Guess("weights", sentence, "MODEL", doubtful=True))
    sharding, padded = _sharding(config.parent), getattr(module.config, "pad_token_id", None)

    def write(path: Path, changed: Any) -> None:
        changed.save_pretrained(path, **sharding)
        if text:
            own.save_pretrained(path)
            (path / CONFIG).write_bytes(config.read_bytes())
        else:
            (path / PREPROCESSOR).write_bytes(settings)
        for file in path.glob("*.safetensors"):  # which only their owner could read
            shutil.copymode(path / CONFIG, file)

    files = (folder, *sorted(folder.iterdir())) if folder.is_dir() else ()
    origin = ModelOrigin("Hugging Face", "", files, write, (), guesses=tuple(guesses))
    classes = [str(module.config.id2label[number]) for number in range(module.config.num_labels)]
    named, several = len(classes) > 1 and classes[0] != "LABEL_0", said.get("problem_type") == SEVERAL_LABELS
    model = Model(module, classes=classes if named else None, multi_label=several, origin=origin)
    if text:
        if len(own) <= len(own.all_special_ids):  # transformers makes an empty one where the files are missing
            raise InputError(f"{name} has no tokenizer. Write it there too, with tokenizer.save_pretrained.")
        if padded is None:  # a decoder finds the last token of each row in a batch by this
            module.config.pad_token_id = own.eos_token_id if own.pad_token_id is None else own.pad_token_id
        return replace(model, tokenizer=own)
    channels = getattr(module.config, "num_channels", 3)
    processor = Processor(own, channels, name)
    origin = replace(origin, image_size=processor.size, processor=processor, blue_first=processor.blue_first)
    return replace(model, mean=processor.mean, std=processor.std, input_shape=(channels, None, None), origin=origin)


def _sharding(folder: Path) -> dict[str, int]:
    """The option of `save_pretrained` that gives shards as large as those in the folder."""
    sizes = []
    for shard in folder.glob("model-*-of-*.safetensors"):
        with shard.open("rb") as file:  # eight bytes give the length of the header, and the rest is tensors
            sizes.append(shard.stat().st_size - 8 - int.from_bytes(file.read(8), "little"))
    return {"max_shard_size": max(sizes)} if sizes else {}
