"""Models of timm, with the resizing, cropping and normalisation that their configuration gives."""

import json
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor, nn

from neurofault.core import Model, ModelSource, Preprocessor
from neurofault.core.errors import InputError, brief
from neurofault.io.models.processor import Processor

PREFIX = "timm:"


class EvaluationTransform:
    """timm's own, with the calls of an image processor of transformers."""

    def __init__(self, transform: Any) -> None:
        self.transform = transform

    def __call__(self, image: Image.Image, return_tensors: str) -> dict[str, Tensor]:
        return {"pixel_values": self.transform(image)[None]}

    def to_json_string(self) -> str:
        return repr(self.transform)


def read(name: str, task: str | None) -> Model:
    """`name` is as `timm.create_model` takes it. A model without a head returns features."""
    try:
        import timm
    except ImportError as error:
        raise InputError(f"This is a timm model, and timm cannot be imported ({brief(error)}). Install it.") from error
    try:
        module = timm.create_model(name, pretrained=True).eval()
    except Exception as error:  # the hub, the file system and timm each raise their own
        raise InputError(
            f"timm cannot load {name}: {brief(error)}. Check the name, and that no file is lost."
        ) from error
    if task == "embedding":
        module.reset_classifier(0)
    settings = timm.data.resolve_model_data_config(module)
    channels = settings["input_size"][0]
    processor = Processor(EvaluationTransform(timm.data.create_transform(**settings)), channels, name)

    def write(path: Path, changed: nn.Module) -> None:
        timm.models.save_for_hf(changed, path, model_config=dict(kept), model_args=arguments, safe_serialization=True)

    folder = Path(name.removeprefix("local-dir:"))
    config = json.loads((folder / "config.json").read_bytes()) if folder.is_dir() else {}
    names = module.pretrained_cfg.get("label_names")
    kept = {"label_names": names} if names else {}
    arguments = config.get("model_args")
    return Model(
        module,
        mean=processor.mean,
        std=processor.std,
        classes=names if names and len(names) == module.num_classes else None,
        input_shape=(channels, None, None),
        task=None if module.num_classes else "embedding",
        preprocessor=Preprocessor(processor.size, processor),
        source=ModelSource("timm", "", (folder, *sorted(folder.iterdir())) if config else (), write, ()),
    )
