"""Published detectors and segmenters, each with the options that its makers give."""

import functools
import re
from dataclasses import dataclass, field

import pooch
import torch
import torch.nn.functional as F
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

import neurofault as nf
from benchmarks.subjects import SHARED
from neurofault.core.boxes import overlaps
from neurofault.core.tensors import parts
from neurofault.io.data import downloads

DETECTION = SHARED / "detection"
STRIDES = (8, 16, 32)
DETR = "facebook/detr-resnet-50"
DETR_SIZE = {"shortest_edge": 320, "longest_edge": 533}  # of its 800, which would take six times as long
DEEPLAB = "https://github.com/google-coral/test_data/raw/104342d2d348/deeplabv3_mnv2_pascal_quant.tflite"
DEEPLAB_SHA256 = "350af47fd346ea6d74b58833a351f583ba860e9806ec5bd292ff8d8f1f249398"


def _cells(side: int, stride: int) -> Tensor:
    return torch.cartesian_prod(*[torch.arange(side // stride)] * 2).flip(1)


def nanodet(outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Each side's distance from a cell's middle is the mean of a distribution over 8 strides."""
    boxes = []
    for stride, logits in zip(STRIDES, outputs[3:], strict=True):
        distances = logits.unflatten(2, (4, 8)).softmax(3) @ torch.arange(8.0) * stride
        middles = (_cells(320, stride) + 0.5) * stride
        boxes.append(torch.cat([middles - distances[..., :2], middles + distances[..., 2:]], 2))
    return torch.cat(boxes, 1), torch.cat(outputs[:3], 1)


def yolox(outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
    (out,) = outputs
    cells = torch.cat([F.pad(_cells(416, stride), (0, 1), value=stride) for stride in STRIDES])
    middles = (out[..., :2] + cells[:, :2]) * cells[:, 2:]
    halves = out[..., 2:4].exp() * cells[:, 2:] / 2
    return torch.cat([middles - halves, middles + halves], 2), out[..., 4:5] * out[..., 5:]


def _as_in_transformers(key: str) -> str:
    """The published file names its ResNet as timm does, which needs torchvision."""
    start = "model.backbone.conv_encoder.model."
    if not key.startswith(start):
        return key
    name = re.sub(r"^conv1", "embedder.embedder.convolution", key.removeprefix(start))
    name = re.sub(r"^bn1", "embedder.embedder.normalization", name)
    name = re.sub(r"^layer(\d)\.", lambda found: f"encoder.stages.{int(found[1]) - 1}.layers.", name)
    name = re.sub(r"\.conv(\d)", lambda found: f".layer.{int(found[1]) - 1}.convolution", name)
    name = re.sub(r"\.bn(\d)", lambda found: f".layer.{int(found[1]) - 1}.normalization", name)
    return start + name.replace("downsample.0", "shortcut.convolution").replace(
        "downsample.1", "shortcut.normalization"
    )


@functools.cache
def detr() -> str:
    folder = downloads.cache() / "detr-resnet-50"
    if not folder.exists():
        labels = transformers.PreTrainedConfig.get_config_dict(DETR)[0]["id2label"]
        config = transformers.DetrConfig(
            backbone_config=transformers.ResNetConfig(out_features=["stage4"]), id2label=labels
        )
        weights = {
            _as_in_transformers(key): value
            for key, value in load_file(hf_hub_download(DETR, "model.safetensors")).items()
        }
        transformers.DetrForObjectDetection.from_pretrained(None, config=config, state_dict=weights).save_pretrained(
            folder
        )
        transformers.AutoImageProcessor.from_pretrained(DETR, size=DETR_SIZE).save_pretrained(folder)
    return str(folder)


def deeplab() -> str:
    return pooch.retrieve(DEEPLAB, DEEPLAB_SHA256, "deeplabv3_mnv2_pascal_quant.tflite", downloads.cache())


@dataclass(frozen=True)
class Published:
    source: object  # a path, or a function that gives one
    options: dict = field(default_factory=dict)
    data_options: dict = field(default_factory=dict)

    def model(self, **changes: object) -> nf.Model:
        source = self.source() if callable(self.source) else self.source
        return nf.load_model(source, **self.options | changes)


BLUE_FIRST = {"channels": "bgr", "bounds": (0, 255)}
NANODET = BLUE_FIRST | {"mean": (103.53, 116.28, 123.675), "std": (57.375, 57.12, 58.395), "decode": nanodet}
DETECTORS = {
    "YOLOX-nano": Published(DETECTION / "yolox_nano.onnx", BLUE_FIRST),
    "NanoDet": Published(DETECTION / "nanodet_m_320.onnx", NANODET, {"resize": "squeeze"}),
    "DETR": Published(detr),
}
SEGMENTERS = {
    "DeepLab, half width": Published(SHARED / "segmentation/deeplabv3_mnv2_dm05_pascal_quant.tflite"),
    "DeepLab": Published(deeplab),
}
DEVELOPED_ON = ("YOLOX-nano", "DeepLab, half width")


class Pipeline(nn.Module):
    """A user's own wrapper in torchvision's convention, which letterboxes each image. It may forget to undo a part."""

    def __init__(self, name: str, undoes_scale: bool = True, undoes_padding: bool = True) -> None:
        super().__init__()
        model = DETECTORS[name].model()
        self.network = model.module
        self.decode = model.decode or yolox
        self.side = model.input_shape[1]
        self.mean, self.std = (
            torch.tensor(values).view(-1, 1, 1) for values in (model.mean or [0.0], model.std or [1.0])
        )
        self.undoes_scale = undoes_scale
        self.undoes_padding = undoes_padding
        self.ids = torch.tensor([n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)])

    def forward(self, images: list[Tensor]) -> list[dict[str, Tensor]]:
        return [self._detections(image) for image in images]

    def _detections(self, image: Tensor) -> dict[str, Tensor]:
        scale = self.side / max(image.shape[1:])
        height, width = (round(length * scale) for length in image.shape[1:])
        left, top = (self.side - width) // 2, (self.side - height) // 2
        x = F.interpolate(255 * image[None].flip(1), (height, width), mode="bilinear")
        x = F.pad(x, (left, self.side - width - left, top, self.side - height - top), value=114)
        out = self.network((x - self.mean) / self.std)
        boxes, scores = (
            part[0] for part in self.decode([out] if isinstance(out, Tensor) else list(parts(out).values()))
        )
        best, labels = scores.max(1)
        order = best.topk(500).indices
        boxes, best, labels = boxes[order], best[order], labels[order]
        is_repeated = ((overlaps(boxes, boxes) > 0.65) & (labels[:, None] == labels)).triu(1).any(0)
        if self.undoes_padding:
            boxes = boxes - torch.tensor([left, top] * 2)
        if self.undoes_scale:
            boxes = boxes / scale
        kept = ~is_repeated & (best > 0.01)
        return {"boxes": boxes[kept], "scores": best[kept], "labels": self.ids[labels[kept]]}
