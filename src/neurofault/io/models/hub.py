"""Hugging Face classifiers, encoders, detectors and segmenters, by name or from a folder."""

import json
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from neurofault.core import Guess, Model, ModelSource, Preprocessor
from neurofault.core.errors import InputError, brief, require
from neurofault.io.fitting.configuration import SEVERAL_LABELS
from neurofault.io.models import adapter, sentence_transformers, timm_models
from neurofault.io.models import unsupported as foreign
from neurofault.io.models.checkpoint import refusal
from neurofault.io.models.processor import Processor
from neurofault.io.models.states import some
from neurofault.io.models.text_front import with_vocabulary
from neurofault.io.models.unloaded import why_misshapen, why_missing

CONFIG = "config.json"
PREPROCESSOR = "preprocessor_config.json"
TOKENIZER = "tokenizer_config.json"
POOLER = "pooler."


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
        raise InputError(f"Cannot load {name} as a Hugging Face model: {brief(error)}. {cure}.") from error


def _file(name: str, file: str) -> Path:
    folder = Path(name)
    if folder.is_dir() and not (folder / file).exists():
        raise InputError(
            f"{name} is a folder without {file}. Give a model's file, or a folder to which both the model "
            "and its image processor were written with save_pretrained."
        )
    return folder / file if folder.is_dir() else Path(require("transformers", "hf").utils.cached_file(name, file))


def _optional_json(name: str, file: str) -> Any:
    if Path(name).is_dir():
        path = Path(name, file) if Path(name, file).exists() else None
    else:
        cached_file = require("transformers", "hf").utils.cached_file
        path = cached_file(name, file, _raise_exceptions_for_missing_entries=False)
    return None if path is None else json.loads(Path(path).read_bytes())


def read(name: str, trust: bool, task: str | None = None, strict: bool = True, tokenizer: Any = None) -> Model:
    """A model without a head returns features, and so does any other for the task embedding."""
    folder = Path(name).expanduser()
    name = str(folder) if folder.is_dir() else name
    with _loading(name):
        tuned = _adapter(name)
        whole = tuned.base if tuned else name
        config_file = _file(whole, CONFIG)
        config = json.loads(config_file.read_bytes())
        if "pretrained_cfg" in config and not tuned:
            return timm_models.read(f"local-dir:{name}" if folder.is_dir() else f"hf-hub:{name}", task)
        if tuned and (tuned.classes or tuned.is_classifier):
            kind = "Sequence" if foreign.reads_text(config) else "Image"
            config["architectures"] = [f"For{kind}Classification"]
        for_features = task == "embedding" or foreign.has_no_head(config)
        foreign.refuse_other_tasks(name, config, for_features)
        text = foreign.is_text_classifier(config) or (for_features and foreign.reads_text(config))
        front_name = name if not tuned or _optional_json(name, TOKENIZER if text else PREPROCESSOR) else whole
        front_file = None if text else _file(front_name, PREPROCESSOR)
        classifier = "AutoModelForSequenceClassification" if text else "AutoModelForImageClassification"
        region_task, auto_class = foreign.region_task(config) or (None, classifier)
        module, report = _module("AutoModel" if for_features else auto_class, whole, tuned, trust)
        transformers = require("transformers", "hf")
        front_type = transformers.AutoTokenizer if text else transformers.AutoImageProcessor
        front = tokenizer if text and tokenizer else front_type.from_pretrained(front_name, trust_remote_code=trust)
    no_pooler = for_features and any(key.startswith(POOLER) for key in report["missing_keys"])
    unloaded = _unloaded(name, report, for_features, strict)
    guesses = _loading_guesses(name, unloaded, () if tuned else report["unexpected_keys"], for_features)
    files = (folder, *sorted(folder.iterdir())) if folder.is_dir() else ()
    write = _writer(None if tuned else config_file, front, front_file)
    source = ModelSource("Hugging Face", "", files, write, (), unloaded=unloaded)
    model = Model(module, source=source, guesses=guesses)
    model = replace(model, tokenizer=with_vocabulary(front, name)) if text else _with_processor(model, front, name)
    if region_task and not for_features:
        keeps_shape = getattr(front, "do_pad", False) and "max_height" in dict(getattr(front, "size", None) or {})
        preprocessor = replace(model.preprocessor, framing="letterbox" if keeps_shape else "squeeze")
        return replace(model, task=region_task, preprocessor=preprocessor)
    if not for_features:
        classes = [str(module.config.id2label[number]) for number in range(module.config.num_labels)]
        named = len(classes) > 1 and classes[0] != "LABEL_0"
        several = config.get("problem_type") == SEVERAL_LABELS
        return replace(model, classes=classes if named else None, multi_label=several)
    model = replace(model, task="embedding")
    if text:
        with _loading(name):
            return sentence_transformers.configured(model, name, partial(_optional_json, name))
    if no_pooler:  # its weights are random
        guess = Guess("output", "The model has no trained pooler, so the embedding is its first token.", "--pooling")
        return replace(model, pooling="cls", guesses=(*model.guesses, guess))
    return model


def with_own_tokenizer(model: Model, trust: bool) -> Model:
    """For a text model that the user's code has loaded by name, and that came without a tokenizer."""
    name = getattr(model.module, "name_or_path", "")
    if not name:
        return model
    with _loading(name):
        tokenizer = require("transformers", "hf").AutoTokenizer.from_pretrained(name, trust_remote_code=trust)
    guess = Guess("layout", f"The tokenizer is that of {name}, which the model was loaded from.", "MODEL")
    return replace(model, tokenizer=with_vocabulary(tokenizer, name), guesses=(*model.guesses, guess))


def _adapter(name: str) -> adapter.Adapter | None:
    if Path(name, CONFIG).exists() and not Path(name, adapter.CONFIG).exists():
        return None
    config = _optional_json(name, adapter.CONFIG)
    return None if config is None else adapter.Adapter.read(name, config)


def _module(auto_class: str, name: str, tuned: adapter.Adapter | None, trust: bool) -> tuple[Any, dict[str, Any]]:
    """The module, and the keys that were missing, of another size or unexpected."""
    transformers = require("transformers", "hf")
    transformers.logging.disable_progress_bar()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # weights that no file sets are then the same in every run
        module, report = getattr(transformers, auto_class).from_pretrained(
            name,
            trust_remote_code=trust,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that they are reported, and named by `_unloaded`
            **({"num_labels": tuned.classes} if tuned and tuned.classes else {}),
        )
        if tuned is None:
            return module, report
        missing = [key for key in report["missing_keys"] if key not in tuned.tensors]
        mismatched = [entry for entry in report["mismatched_keys"] if entry[0] not in tuned.tensors]
        return tuned.merged_into(module), report | {"missing_keys": missing, "mismatched_keys": mismatched}


def _unloaded(name: str, report: Mapping[str, Any], for_features: bool, strict: bool) -> dict[str, str]:
    """Why each tensor was not loaded. Features need neither a pooler nor the head that is left out."""
    missing = [key for key in report["missing_keys"] if not (for_features and key.startswith(POOLER))]
    if missing and strict:
        raise InputError(f"{name} has no weights for {some(missing)}. Give a trained model.")
    if report["mismatched_keys"] and strict:
        key, stored, expected = min(report["mismatched_keys"])
        raise InputError(
            f"The weights in {name} do not fit its {CONFIG}: {key} has the shape {tuple(stored)}, and the model needs "
            f"{tuple(expected)}. Save both again with one save_pretrained, or correct {CONFIG}, such as its id2label."
        )
    reasons = {key: why_missing(key, report["unexpected_keys"]) for key in missing}
    for key, stored, expected in report["mismatched_keys"]:
        reasons[key] = why_misshapen(f"{tuple(stored)} for {tuple(expected)}")
    return reasons


def _loading_guesses(
    name: str, unloaded: Mapping[str, str], unused: Sequence[str], for_features: bool
) -> tuple[Guess, ...]:
    guesses = []
    if unloaded:
        sentence = f"{name} has no weights that fit {some(list(unloaded))}, so those are drawn at random."
        guesses.append(Guess("weights", sentence, "MODEL", doubtful=True))
    if unused:
        sentence = f"The model has no place for {len(unused)} of the tensors in {name}, left unused: {some(unused)}."
        guesses.append(Guess("weights", sentence, "MODEL", doubtful=not for_features))
    return tuple(guesses)


def _writer(config_file: Path | None, front: Any, front_file: Path | None) -> Callable[[Path, Any], None]:
    """`front` is the tokenizer, or the image processor whose settings are in `front_file`.

    An adapter has no `config_file`, and is saved merged into its base, as a whole model.
    """
    sharding = _sharding(config_file.parent) if config_file else {}
    settings = None if front_file is None else front_file.read_bytes()

    def write(path: Path, changed: Any) -> None:
        changed.save_pretrained(path, **sharding)
        if settings is None:
            front.save_pretrained(path)
            if config_file:
                (path / CONFIG).write_bytes(config_file.read_bytes())
        else:
            (path / PREPROCESSOR).write_bytes(settings)
        for file in path.glob("*.safetensors"):  # which only their owner could read
            shutil.copymode(path / CONFIG, file)

    return write


def _with_processor(model: Model, image_processor: Any, name: str) -> Model:
    channels = getattr(model.module.config, "num_channels", 3)
    processor = Processor(image_processor, channels, name)
    return replace(
        model,
        mean=processor.mean,
        std=processor.std,
        input_shape=(channels, None, None),
        preprocessor=Preprocessor(processor.size, processor, processor.blue_first),
    )


def _sharding(folder: Path) -> dict[str, int]:
    """The option of `save_pretrained` that gives shards as large as those in the folder."""
    sizes = []
    for shard in folder.glob("model-*-of-*.safetensors"):
        with shard.open("rb") as file:  # eight bytes give the length of the header, and the rest is tensors
            sizes.append(shard.stat().st_size - 8 - int.from_bytes(file.read(8), "little"))
    return {"max_shard_size": max(sizes)} if sizes else {}
