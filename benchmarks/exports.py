"""Pairs of a torch network and an ONNX export of it, with a known cause of their difference or with none."""

import copy
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from torch import Tensor, nn

import neurofault as nf
from benchmarks import subjects
from benchmarks.cases import sources
from benchmarks.subjects import as_tensor


def _named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


class Inverted(nn.Module):
    """MobileNetV2's block."""

    def __init__(self, a: int, b: int, stride: int) -> None:
        super().__init__()
        self.expand, self.bn1, self.act1 = nn.Conv2d(a, 3 * a, 1, bias=False), nn.BatchNorm2d(3 * a), nn.ReLU()
        self.depth = nn.Conv2d(3 * a, 3 * a, 3, stride, 1, groups=3 * a, bias=False)
        self.bn2, self.act2, self.skips = nn.BatchNorm2d(3 * a), nn.Hardswish(), a == b and stride == 1
        self.project, self.bn3 = nn.Conv2d(3 * a, b, 1, bias=False), nn.BatchNorm2d(b)

    def forward(self, x: Tensor) -> Tensor:
        out = self.bn3(self.project(self.act2(self.bn2(self.depth(self.act1(self.bn1(self.expand(x))))))))
        return x + out if self.skips else out


def mobile() -> nn.Sequential:
    blocks = nn.Sequential(Inverted(16, 16, 1), Inverted(16, 24, 2), Inverted(24, 24, 1), Inverted(24, 48, 2))
    stem = {"stem": nn.Conv2d(3, 16, 3, 2, 1, bias=False), "bn": nn.BatchNorm2d(16), "act": nn.Hardswish()}
    return _named(**stem, blocks=blocks, pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), out=nn.Linear(48, 10))


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2, self.act = nn.LayerNorm(48), nn.LayerNorm(48), nn.ReLU()
        self.query, self.key, self.value, self.mix = (nn.Linear(48, 48) for _ in range(4))
        self.up, self.down = nn.Linear(48, 96), nn.Linear(96, 48)

    def forward(self, x: Tensor) -> Tensor:
        h = self.norm1(x)
        heads = [part(h).unflatten(2, (4, 12)).transpose(1, 2) for part in (self.query, self.key, self.value)]
        x = x + self.mix(nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))
        return x + self.down(self.act(self.up(self.norm2(x))))


class Tokens(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.places, self.blocks = nn.Parameter(torch.randn(16, 48) / 4), nn.Sequential(*(Encoder() for _ in range(3)))

    def forward(self, x: Tensor) -> Tensor:
        return self.blocks(x.flatten(2).transpose(1, 2) + self.places).mean(1)


def transformer() -> nn.Sequential:
    return _named(patches=nn.Conv2d(1, 48, 7, 7), tokens=Tokens(), norm=nn.LayerNorm(48), out=nn.Linear(48, 10))


@cache
def network(name: str) -> tuple[nf.Model, nf.Data]:
    data = subjects.data("LeNet-5" if name in ("LeNet-5", "transformer") else "ResNet-20", 500)
    if name in ("LeNet-5", "ResNet-20"):
        return subjects.model(name), data
    rows, made = ("mnist", transformer) if name == "transformer" else ("cifar10", mobile)
    return nf.Model(sources.trained(name, sources.images(rows, 0), partial(made), epochs=6).module), data


def inputs(model: nf.Model, x: np.ndarray) -> Tensor:
    mean, std = torch.tensor([model.mean or (0,), model.std or (1,)])[:, :, None, None]
    return (as_tensor(x) - mean) / std


def exported(module: nn.Module, x: Tensor, path: Path, **options: object) -> Path:
    with warnings.catch_warnings(action="ignore"):
        options = {"input_names": ["x"], "dynamic_axes": {"x": [0]}, "dynamo": False} | options
        torch.onnx.export(module.eval(), (x[:1],), path, **options)
    return path


def quantized(path: Path, x: Tensor, **options: object) -> Path:
    class Rows(quantization.CalibrationDataReader):
        batches = ({"x": part.numpy()} for part in x.split(8))

        def get_next(self) -> dict | None:
            return next(self.batches, None)

    out = path.with_name(f"{path.stem}-int8.onnx")
    quantization.quantize_static(path, out, Rows(), **options)
    return out


def _weight(change: Callable[[Tensor], Tensor], layer: nn.Module) -> None:
    layer.weight.data = change(layer.weight.data).contiguous()


def _given(change: Callable[[Tensor], Tensor], layer: nn.Module) -> None:
    layer.register_forward_pre_hook(lambda _, x: change(x[0]))


def _one_sided(layer: nn.Conv2d) -> None:
    after, layer.padding = 2 * layer.padding[0], (0, 0)
    _given(lambda x: nn.functional.pad(x, (0, after, 0, after)), layer)


def _curve(curve: Callable[[Tensor], Tensor], layer: nn.Module) -> None:
    layer.forward = curve


def _kernel(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Conv2d) and layer.kernel_size[0] > 1


def _square(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Linear | nn.Conv2d) and layer.weight.shape[0] == layer.weight.shape[1]


def _padded(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Conv2d) and layer.padding[0] > 0


def _is(*kinds: type) -> Callable[[nn.Module], bool]:
    return lambda layer: isinstance(layer, kinds)


# The cause, the layers that can have the fault, and what makes it.
FAULTS = {
    "transposed kernel": ("weight-order", _kernel, partial(_weight, lambda w: w.mT)),
    "mirrored kernel": ("weight-order", _kernel, partial(_weight, lambda w: w.flip(2, 3))),
    "transposed weight": ("weight-order", _square, partial(_weight, lambda w: w.transpose(0, 1))),
    "one-sided padding": ("padding", _padded, _one_sided),
    "reflected padding": ("padding", _padded, lambda layer: setattr(layer, "padding_mode", "reflect")),
    "epsilon": ("epsilon", _is(nn.BatchNorm2d, nn.LayerNorm), lambda layer: setattr(layer, "eps", 0.05)),
    "tanh": ("activation", _is(nn.ReLU, nn.Hardswish), partial(_curve, torch.tanh)),
    "leaky ReLU": ("activation", _is(nn.ReLU), partial(_curve, partial(nn.functional.leaky_relu, negative_slope=0.3))),
    "no activation": ("activation", _is(nn.ReLU, nn.Hardswish), partial(_curve, lambda x: x)),
}
FIRST = {
    "pixels of 0 to 255": ("input-scale", lambda x: 255 * x),
    "transposed image": ("layout", lambda x: x.transpose(2, 3)),
}
# Two layers with a ReLU between them: what scales a channel, and what reads it.
CHANNELS = {
    "LeNet-5": [("conv1", "conv2"), ("fc1", "fc2"), ("fc2", "out")],
    "ResNet-20": [(f"layer{a}.{b}.bn1", f"layer{a}.{b}.conv2") for a in (1, 2, 3) for b in range(3)],
    "mobile": [(f"blocks.{n}.bn1", f"blocks.{n}.depth") for n in range(4)],
    "transformer": [(f"tokens.blocks.{n}.up", f"tokens.blocks.{n}.down") for n in range(3)],
}


@dataclass(frozen=True)
class Pair:
    """`layers` are the names that count as right. `source` is the floating-point file of a quantized one."""

    name: str
    model: nf.Model
    data: nf.Data
    file: Path
    cause: str | None = None
    layers: tuple[str, ...] = ()
    source: Path | None = None


def _with_its_layer(module: nn.Module, name: str) -> tuple[str, ...]:
    """A norm or an activation is also right under the name of the layer that it follows."""
    order = []
    hooks = [one.register_forward_hook(lambda *_, own=own: order.append(own)) for own, one in module.named_modules()]
    module(torch.zeros(2, module[0].in_channels, *[28 if module[0].in_channels == 1 else 32] * 2))
    for hook in hooks:
        hook.remove()
    weighted = [n for n, own in enumerate(order) if isinstance(module.get_submodule(own), nn.Conv2d | nn.Linear)]
    places = [] if isinstance(module.get_submodule(name), nn.LayerNorm) else np.flatnonzero(np.array(order) == name)
    return name, *(order[max(n for n in weighted if n <= place)] for place in places)


def _clipped(file: Path, node: str) -> None:
    """Gives the node's result a tenth of its range, as a calibration on tame data would."""
    proto = onnx.load(file)
    value = next(one.output[0] for one in proto.graph.node if one.name == node)
    scale = next(one.input[1] for one in proto.graph.node if one.input[:1] == [value])
    stored = next(one for one in proto.graph.initializer if one.name == scale)
    stored.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(stored) / np.float32(10), scale))
    onnx.save(proto, file)


def pairs(name: str, seed: int, folder: Path) -> Iterator[Pair]:
    """Each file is replaced by the next."""
    (model, data), draw, path = network(name), np.random.default_rng(seed), folder / "model.onnx"
    x, pair = inputs(model, data.x[-64:]), partial(Pair, model=model, data=data)
    yield pair(f"{name}, faithful", file=exported(model.module, x, path))
    yield pair(f"{name}, faithful and unfolded", file=exported(model.module, x, path, do_constant_folding=False))
    yield pair(f"{name}, faithful in 16 bits", file=exported(copy.deepcopy(model.module).half(), x.half(), path))
    yield pair(f"{name}, faithful in 8 bits", file=quantized(exported(model.module, x, path), x, per_channel=True))
    for fault, (cause, suits, make) in FAULTS.items():
        if places := [own for own, layer in model.module.named_modules() if suits(layer)]:
            module, place = copy.deepcopy(model.module), str(draw.choice(places))
            layers = _with_its_layer(module, place)
            make(module.get_submodule(place))
            yield pair(f"{name}, {fault} in {place}", file=exported(module, x, path), cause=cause, layers=layers)
    for fault, (cause, change) in FIRST.items():
        _given(change, (module := copy.deepcopy(model.module))[0])
        layers = "input", next(module.named_children())[0]
        yield pair(f"{name}, {fault}", file=exported(module, x, path), cause=cause, layers=layers)
    for form in (quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator):
        module, (first, second) = copy.deepcopy(model.module), map(str, draw.choice(CHANNELS[name]))
        maker, reader = module.get_submodule(first), module.get_submodule(second)
        with maker.register_forward_hook(lambda *call, seen=(seen := []): seen.append(call[2].detach())):
            module(x)
        channel = int(seen[0].movedim(1 if seen[0].ndim == 4 else -1, 0).flatten(1).amax(1).argmax())
        for tensor in (maker.weight, maker.bias):  # the network computes the same, with one channel 300 times larger
            tensor.data[channel] *= 300
        reader.weight.data[channel if getattr(reader, "groups", 1) > 1 else (slice(None), channel)] /= 300
        own = nf.Model(module, mean=model.mean, std=model.std)
        file = quantized(exported(module, x, path), x, quant_format=form, activation_type=quantization.QuantType.QUInt8)
        yield Pair(
            f"{name}, {form} outlier in {first}", own, data, file, "outlier", _with_its_layer(module, first), path
        )
    place = _with_its_layer(model.module, str(draw.choice(CHANNELS[name])[0]))[-1]
    file = quantized(exported(model.module, x, path), x, per_channel=True)
    nodes = [one.name for one in onnx.load(file).graph.node if one.op_type in ("Conv", "Gemm", "MatMul")]
    weighted = [one for one in nodes if one.rpartition("/")[0].replace("/", ".").endswith(place.split(".", 1)[-1])]
    _clipped(file, next(one for one in weighted if place.split(".")[0] in one))
    yield pair(f"{name}, clipped range in {place}", file=file, cause="clipping", layers=(place,))
