"""The tokenizer and the class names of a text model whose own file has neither."""

import json
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from neurofault.core import Guess, Model
from neurofault.core.errors import InputError, brief, reading, require
from neurofault.io.fitting.configuration import SEVERAL_LABELS

VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "spiece.model", "sentencepiece.bpe.model")


def tokenizer_named(name: str | PathLike[str], trust: bool = False) -> Any:
    """From a folder, or by a model's name on the hub."""
    transformers = require("transformers", "hf")
    folder = Path(name).expanduser()
    source = str(folder) if folder.exists() else str(name).removeprefix("hf:")
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=trust)
    except Exception as error:  # the hub, the file system and the parsers each raise their own
        raise InputError(
            f"Cannot load the tokenizer {name}: {brief(error)}. Give a model's name on the hub, or a folder that "
            "tokenizer.save_pretrained wrote."
        ) from error
    return with_vocabulary(tokenizer, str(name))


def with_vocabulary(tokenizer: Any, name: str) -> Any:
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # transformers makes an empty one where the files are missing
        raise InputError(f"{name} has no tokenizer. Write it there too, with tokenizer.save_pretrained.")
    return tokenizer


def from_beside(model: Model, file: Path, trust: bool) -> Model:
    """Optimum writes both beside an export, and the hub keeps exports in a folder `onnx` beside them."""
    names = getattr(model.module, "named_inputs", {})
    folders = [file.parent, *([file.parent.parent] if file.parent.name == "onnx" else [])]
    folder = next((one for one in folders if any((one / name).exists() for name in VOCABULARIES)), None)
    if folder is None or not any("ids" in name or "mask" in name for name in names):
        return model
    guess = Guess("layout", f"The tokenizer is the one in {folder.resolve().name}, beside the model.", "--tokenizer")
    model = replace(model, tokenizer=tokenizer_named(folder, trust), guesses=(*model.guesses, guess))
    config_file = folder / "config.json"
    if not config_file.exists():
        return model
    with reading(config_file, "a model's configuration"):
        config = json.loads(config_file.read_bytes())
        labels = sorted((int(number), str(name)) for number, name in config.get("id2label", {}).items())
    classes = [name for _, name in labels]
    most_tokens = min(model.tokenizer.model_max_length, config.get("max_position_embeddings", 0))
    return replace(
        model,
        classes=classes if len(classes) > 1 and classes[0] != "LABEL_0" else None,
        multi_label=config.get("problem_type") == SEVERAL_LABELS,
        input_shape=model.input_shape or ((most_tokens,) if most_tokens else None),
    )
