"""Models that we recognise and cannot run. Each is told what it is, and what can be done."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from neurofault.core.errors import InputError

_FROM_KERAS = 'save the Keras model that it came from with model.save("model.keras")'
_CONVERT = "Convert it to ONNX with `python -m tf2onnx.convert {} --output model.onnx`"
_WRAP = "give file.py:name for a torch module that wraps it and returns"
_NEEDED = "neurofault needs one tensor of real numbers in, and class scores, a regression, boxes or masks out."
# By a pattern in the name of the transformers class.
_TASKS = {
    "Detection": ("a detector that needs more than images", "boxes, scores and labels, as torchvision's detectors do"),
    "Segmentation": ("a segmenter of instances or prompts", "a map of logits for each class"),
    "DepthEstimation": ("a depth estimation model", "a few numbers per image, and pass --tolerance"),
    "Audio|CTC|Whisper|Speech|Wav|Hubert": ("an audio model", "class scores for a batch of waveforms"),
    "Video": ("a video model", "class scores for a batch of clips"),
}
# By a pattern in the name of the transformers class: the task, and the class that loads such a model.
_REGION_TASKS = {
    "ForObjectDetection": ("detection", "AutoModelForObjectDetection"),
    "ForSemanticSegmentation": ("segmentation", "AutoModelForSemanticSegmentation"),
    "Mask2?Former.*Segmentation": ("segmentation", "AutoModelForUniversalSegmentation"),
}


def region_task(config: Mapping[str, Any]) -> tuple[str, str] | None:
    """For a detector or a segmenter that takes images alone: its task, and the Auto class that loads it."""
    classes = ", ".join(config.get("architectures") or ())
    if "text_config" in config:
        return None
    return next((task for pattern, task in _REGION_TASKS.items() if re.search(pattern, classes)), None)


def refuse_tensorflow(path: Path) -> None:
    saved = path if path.is_dir() else path.parent
    named = path.is_dir() or path.stem == "saved_model"
    if named and any((saved / f"saved_model.{ending}").is_file() for ending in ("pb", "pbtxt")):
        what = "a TensorFlow SavedModel"
        cure = _CONVERT.format(f"--saved-model {saved}")
    elif path.is_file() and path.suffix.lower() in (".pb", ".pbtxt"):
        what = "named like a frozen TensorFlow graph"
        cure = _CONVERT.format(f"--graphdef {path} --inputs INPUT:0 --outputs OUTPUT:0")
    else:
        return
    raise InputError(f"{path} is {what}, which neurofault cannot run. {cure}, or {_FROM_KERAS}.")


def is_text_classifier(config: Mapping[str, Any]) -> bool:
    classes = ", ".join(config.get("architectures") or ())
    return "SequenceClassification" in classes and not any(re.search(pattern, classes) for pattern in _TASKS)


def reads_text(config: Mapping[str, Any]) -> bool:
    return "vocab_size" in config and "vision_config" not in config


def has_no_head(config: Mapping[str, Any]) -> bool:
    """Whether it is a bare encoder, such as BertModel or Dinov2Model, which returns features."""
    return any(name.endswith("Model") and "Head" not in name for name in config.get("architectures") or ())


def refuse_other_tasks(name: str, config: Mapping[str, Any], for_features: bool) -> None:
    """`config` is a Hugging Face model's config.json. With `for_features`, the model is loaded without its head."""
    classes = ", ".join(config.get("architectures") or ())
    if "ImageClassification" in classes or is_text_classifier(config) or region_task(config):
        return
    if for_features and {"vision_config", "text_config"} <= config.keys():
        raise InputError(
            f"{name} embeds both images and text ({classes}). To test one of the two, {_WRAP} its features, and give "
            "--task embedding."
        )
    task = next((task for pattern, task in _TASKS.items() if re.search(pattern, classes)), None)
    if reads_text(config) and not task and not for_features:
        raise InputError(
            f"{name} is a text model ({classes or config.get('model_type')}), but no sequence classifier. Give one "
            "that was trained as AutoModelForSequenceClassification, or test its features with --task embedding."
        )
    if task:
        raise InputError(
            f"{name} is {task[0]} ({classes or config.get('model_type')}), not an image classifier. {_NEEDED} "
            f"To test it, {_WRAP} {task[1]}."
        )
