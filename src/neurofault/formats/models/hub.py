"""Hugging Face image classifiers, by name or from a folder."""

from pathlib import Path
from typing import Any

import numpy as np

from neurofault.base.errors import InputError, brief, require
from neurofault.core import Model, ModelOrigin
from neurofault.formats.models.checkpoint import refusal

PREPROCESSOR = "preprocessor_config.json"


def read(name: str, trust: bool) -> Model:
    folder = Path(name).expanduser()
    for needed in ("config.json", PREPROCESSOR) if folder.is_dir() else ():
        if not (folder / needed).exists():
            raise InputError(
                f"{name} is a folder without {needed}. Give a model's file, or a folder to which both the model "
                "and its image processor were written with save_pretrained."
            )
    transformers = require("transformers", "hf")
    transformers.logging.disable_progress_bar()
    try:
        preprocessor = Path(transformers.utils.cached_file(name, PREPROCESSOR)).read_bytes()
        module, report = transformers.AutoModelForImageClassification.from_pretrained(
            name, trust_remote_code=trust, output_loading_info=True
        )
        # Unlike the file, the processor knows the defaults of its class.
        settings = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=trust).to_dict()
    except Exception as error:  # the hub, the file system and the parsers each raise their own
        if "trust_remote_code" in str(error):
            raise refusal(name, "comes with its own Python code") from error
        raise InputError(
            f"Cannot load {name} as a Hugging Face image classifier: {brief(error)}. Check the name."
        ) from error
    if report["missing_keys"]:
        raise InputError(
            f"{name} has no weights for {', '.join(sorted(report['missing_keys'])[:5])}. Give a trained classifier."
        )

    def write(path: Path, changed: Any) -> None:
        changed.save_pretrained(path)
        (path / PREPROCESSOR).write_bytes(preprocessor)

    size, crop, squeeze = _geometry(settings)
    files = (folder, *sorted(folder.iterdir())) if folder.is_dir() else ()
    origin = ModelOrigin(
        "Hugging Face", "", files, write, (), image_size=size, crop=crop, squeeze=squeeze,
        resample=int(settings.get("resample", 2)), blue_first=bool(settings.get("do_flip_channel_order")),
    )  # fmt: skip
    # Pixels arrive as 0 to 1, where the processor would have multiplied 0 to 255 by its own factor.
    factor = 255 * (settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale") else 1)
    normalize = settings.get("do_normalize")
    mean, std = (
        np.ravel(settings.get(key, 0.5) if normalize else plain) / factor
        for key, plain in (("image_mean", 0), ("image_std", 1))
    )
    classes = [str(module.config.id2label[number]) for number in range(module.config.num_labels)]
    named = len(classes) > 1 and classes[0] != "LABEL_0"
    shape = (getattr(module.config, "num_channels", 3), None, None)
    return Model(
        module,
        mean=mean.tolist(),
        std=std.tolist(),
        classes=classes if named else None,
        input_shape=shape,
        origin=origin,
    )


def _geometry(settings: dict[str, Any]) -> tuple[tuple[int, int], float, bool]:
    """The size that the model takes, the share of the resized image that is kept, and whether resizing squeezes."""

    def sides(size: Any) -> tuple[int, int]:
        return (size["height"], size["width"]) if "height" in size else (size["shortest_edge"],) * 2

    given = settings.get("size") or {"height": 224, "width": 224}
    size, squeeze = sides(given), "height" in given
    if settings.get("do_center_crop") and settings.get("crop_size"):
        kept = sides(settings["crop_size"])
        return kept, settings.get("crop_pct") or min(kept) / min(size), squeeze
    if settings.get("crop_pct"):  # ConvNeXt's processor, which ResNets use too, squeezes from 384 pixels on
        return (size, settings["crop_pct"], False) if size[0] < 384 else (size, 1.0, True)
    return size, 1.0, squeeze
