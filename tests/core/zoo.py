"""Tiny networks of every kind, each with its input shape and the places where hooks find its neurons."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional as F

CLASSES = 4


class Net(nn.Module):
    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.run(self, x)


@dataclass
class Spot:
    """The modules whose outputs are a layer's value and its gated output, and the axes of those."""

    read: str
    gate: str
    features: int = 1
    batch: int = 0


def marks(*names):
    return {name: nn.Identity() for name in names}


def norm(size, kind=nn.BatchNorm2d):
    layer = kind(size)
    for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        nn.init.uniform_(tensor, 0.3, 0.9)
    return layer


def dense():
    module = nn.Sequential(nn.Linear(6, 7), nn.Sigmoid(), nn.Dropout(), nn.Linear(7, 5), nn.Tanh(), nn.Linear(5, 4))
    return module, (6,), {"0": Spot("0", "1"), "3": Spot("3", "4")}


def conv():
    module = nn.Sequential(
        nn.Conv2d(3, 5, 3), norm(5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(45, 6), nn.ReLU(),
        nn.Linear(6, 4),
    )  # fmt: skip
    return module, (3, 8, 8), {"0": Spot("1", "2"), "5": Spot("5", "6")}


def viewed():
    def run(m, x):
        return m.out(m.act(m.conv(x)).view(x.size(0), -1))

    module = Net(run, conv=nn.Conv2d(3, 5, 3, 2), act=nn.ReLU(), out=nn.Linear(45, 4))
    return module, (3, 8, 8), {"conv": Spot("conv", "act")}


def residual():
    def run(m, x):
        x = m.act(m.bn1(m.conv1(x)))
        out = m.bn2(m.conv2(x))
        out += x
        return m.out(F.adaptive_avg_pool2d(F.relu(out, inplace=True), 1).flatten(1))

    module = Net(
        run, conv1=nn.Conv2d(3, 5, 3, 2, bias=False), bn1=norm(5), act=nn.ReLU(inplace=True),
        conv2=nn.Conv2d(5, 5, 3, padding=1), bn2=norm(5), out=nn.Linear(5, 4),
    )  # fmt: skip
    return module, (3, 8, 8), {"conv1": Spot("bn1", "act"), "conv2": Spot("bn2", "bn2")}


def depthwise():
    def run(m, x):
        x = m.act2(m.bn(m.depth(m.act1(m.expand(x)))))
        x = x * m.act3(m.excite(x.mean((2, 3), keepdim=True)))
        return m.out(F.avg_pool2d(x, 2).flatten(1))

    module = Net(
        run, expand=nn.Conv2d(3, 6, 1), act1=nn.Hardswish(inplace=True), depth=nn.Conv2d(6, 6, 3, 2, 1, groups=6),
        bn=norm(6), act2=nn.ReLU6(inplace=True), excite=nn.Conv2d(6, 6, 1), act3=nn.Hardsigmoid(),
        out=nn.Linear(24, 4),
    )  # fmt: skip
    spots = {"expand": Spot("expand", "act1"), "depth": Spot("bn", "act2"), "excite": Spot("excite", "act3")}
    return module, (3, 8, 8), spots


def conv1d():
    module = nn.Sequential(
        nn.Conv1d(2, 5, 3), norm(5, nn.BatchNorm1d), nn.ELU(), nn.ConvTranspose1d(5, 6, 2), nn.Softplus(),
        nn.Flatten(), nn.Linear(54, 4),
    )  # fmt: skip
    return module, (2, 10), {"0": Spot("1", "2"), "3": Spot("3", "4")}


def frames():
    """Frames are folded into the batch axis, and another axis is as long as a probe's batch."""

    def run(m, x):
        out = m.conv(x.reshape(-1, 1, 5)).reshape(len(x), 2, 4, 3)
        return m.out(m.mark(out).tanh().flatten(1))

    module = Net(run, conv=nn.Conv1d(1, 4, 3), out=nn.Linear(24, 4), **marks("mark"))
    return module, (2, 5), {"conv": Spot("mark", "mark", 2)}


def _recurrent(kind, use, **options):
    size = 5 * (1 + options.get("bidirectional", False))
    first = options.get("batch_first", False)

    def run(m, x):
        out, state = m.rnn(x if first else x.transpose(0, 1))
        out = m.all(out)
        if use == "output":
            return m.out(out[:, -1] if first else out[-1])
        state = state[0] if kind is nn.LSTM else state
        return m.out(m.last(torch.cat([state[-2], state[-1]], 1) if size == 10 else state[-1]))

    module = Net(run, rnn=kind(2, 5, **options), out=nn.Linear(size, 4), **marks("all", "last"))
    return module, (3, 2), {"rnn": Spot("all", "all" if use == "output" else "last", -1, int(not first))}


def lstm():
    return _recurrent(nn.LSTM, "output", batch_first=True)


def stacked_lstm_state():
    return _recurrent(nn.LSTM, "state", num_layers=2, bidirectional=True, batch_first=True)


def time_first_gru():
    return _recurrent(nn.GRU, "output", bidirectional=True)


def gru_state():
    return _recurrent(nn.GRU, "state", num_layers=2, batch_first=True)


def transformer(first=True):
    def run(m, x):
        x = m.embed(x if first else x.transpose(0, 1))
        return m.out(m.encoder(x).mean(int(first)))

    block = nn.TransformerEncoderLayer(8, 2, 6, activation=nn.GELU(), batch_first=first)
    encoder = nn.TransformerEncoder(block, 1, enable_nested_tensor=False)
    spots = {
        "embed": ("embed", "embed"),
        "encoder.layers.0.self_attn.out_proj": ("encoder.layers.0.self_attn",) * 2,
        "encoder.layers.0.linear1": ("encoder.layers.0.linear1", "encoder.layers.0.activation"),
        "encoder.layers.0.linear2": ("encoder.layers.0.linear2",) * 2,
    }
    module = Net(run, embed=nn.Linear(2, 8), encoder=encoder, out=nn.Linear(8, 4))
    return module, (3, 2), {name: Spot(*pair, -1, int(not first)) for name, pair in spots.items()}


def time_first_transformer():
    return transformer(False)


def vit():
    def run(m, x):
        x = m.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([m.token.expand(x.shape[0], -1, -1), x], 1) + m.places
        normed = m.norm(x)
        x = x + m.attention(normed, normed, normed, need_weights=False)[0]
        return m.out((x + m.down(m.act(m.up(x))))[:, 0])

    module = Net(
        run, patches=nn.Conv2d(3, 8, 4, 4), token=nn.Parameter(torch.randn(1, 1, 8)),
        places=nn.Parameter(torch.randn(1, 5, 8)), norm=nn.LayerNorm(8), up=nn.Linear(8, 6), act=nn.GELU(),
        attention=nn.MultiheadAttention(8, 2, batch_first=True), down=nn.Linear(6, 8), out=nn.Linear(8, 4),
    )  # fmt: skip
    nn.init.normal_(module.attention.out_proj.bias)
    spots = {"patches": Spot("patches", "patches"), "attention.out_proj": Spot("attention", "attention", -1)}
    return module, (3, 8, 8), spots | {"up": Spot("up", "act", -1), "down": Spot("down", "down", -1)}


def shared():
    def run(m, x):
        return m.out(m.d(m.act(m.c(m.fc(m.b(m.act(m.a(m.fc(x)))))))))

    module = Net(run, fc=nn.Linear(6, 6), act=nn.Sigmoid(), out=nn.Linear(6, 4), **marks(*"abcd"))
    return module, (6,), {"fc": Spot("a", "b"), "fc#2": Spot("c", "d")}


def functional():
    def run(m, x):
        x = m.b(torch.sigmoid(m.a(F.linear(x, weight=m.first, bias=m.shift))))
        x = m.d(torch.tanh(m.c(x @ m.second + m.offset)))
        x = m.f(m.e(torch.addmm(m.bias, x, m.third.T)).sigmoid())
        return torch.einsum("bi,io->bo", x, m.last)

    shapes = {"first": (7, 6), "shift": (7,), "second": (7, 5), "offset": (1, 5), "third": (6, 5), "bias": (6,)}
    parameters = {name: nn.Parameter(torch.randn(shape)) for name, shape in (shapes | {"last": (6, 4)}).items()}
    spots = {"first": Spot("a", "b"), "second": Spot("c", "d"), "third": Spot("e", "f")}
    return Net(run, **parameters, **marks(*"abcdef")), (6,), spots


def products():
    """The weight comes first, or by keyword."""

    def run(m, x):
        x = m.b(m.a(torch.einsum("oi,bi->bo", m.first, x)).sigmoid())
        x = m.d(m.c(m.second @ x.T + m.shift[:, None]).tanh()).T
        x = m.f(m.e(torch.tensordot(x, m.third, dims=([1], [1]))).sigmoid())
        x = m.h(m.g(torch.matmul(input=x, other=m.fourth)).tanh())
        x = m.j(m.i(torch.addmm(m.bias, mat1=x, mat2=m.fifth)).tanh())
        x = m.l(m.k(torch.tensordot(m.sixth, x, dims=([0], [1]))).tanh()).T
        return torch.inner(m.act(m.pair(x, x + 1)), m.last)

    shapes = {"first": (7, 6), "second": (3, 7), "shift": (3,), "third": (6, 3), "fourth": (6, 5), "fifth": (5, 6)}
    shapes |= {"bias": (6,), "sixth": (6, 5), "last": (4, 6)}
    parameters = {name: nn.Parameter(torch.randn(shape) / 2) for name, shape in shapes.items()}
    spots = {"first": Spot("a", "b"), "second": Spot("c", "d", 0, 1), "third": Spot("e", "f"), "fourth": Spot("g", "h")}
    spots |= {"fifth": Spot("i", "j"), "sixth": Spot("k", "l", 0, 1), "pair": Spot("pair", "act")}
    return Net(run, **parameters, pair=nn.Bilinear(5, 5, 6), act=nn.Tanh(), **marks(*"abcdefghijkl")), (6,), spots


def heads():
    """Keras's attention projects to (heads, width), and back from both."""

    def run(m, x):
        x = m.a((torch.einsum("abc,cde->abde", x, m.split) + m.shift).flatten(2)).unflatten(2, (3, 2))
        x = m.c(m.b(torch.einsum("...cd,cde", x, m.join)).tanh())
        return m.out(x.mean(1))

    shapes = {"split": (2, 3, 2), "shift": (3, 2), "join": (3, 2, 5)}
    parameters = {name: nn.Parameter(torch.randn(shape)) for name, shape in shapes.items()}
    spots = {"split": Spot("a", "a", -1), "join": Spot("b", "c", -1)}
    return Net(run, **parameters, out=nn.Linear(5, 4), **marks(*"abc")), (3, 2), spots


def scripted_between():
    module = nn.Sequential(
        nn.Linear(6, 7), torch.jit.script(nn.Tanh()), nn.Linear(7, 5), nn.Sigmoid(), torch.jit.script(nn.Linear(5, 4))
    )
    return module, (6,), {"0": Spot("0", "0"), "2": Spot("2", "3")}


def spelled_out():
    def run(m, x):
        x = m.swish(x)
        x = m.a(x * x.sigmoid())
        x = m.gelu(x)
        x = m.b(0.5 * x * (1 + torch.tanh(0.8 * (x + 0.04 * x**3))))
        x = m.c(F.relu6(m.hard(x) + 3) / 6)
        return m.out(m.slopes(m.leaky(x)))

    layers = {name: nn.Linear(6, 6) for name in ("swish", "gelu", "hard", "leaky")}
    module = Net(run, **layers, slopes=nn.PReLU(6), out=nn.Linear(6, 4), **marks(*"abc"))
    return module, (6,), {name: Spot(name, gate) for name, gate in zip(layers, [*"abc", "slopes"], strict=True)}


def overwriting():
    def run(m, x):
        x -= 0.5
        hidden = m.fc(x)
        hidden.sigmoid_()
        return m.out(m.mark(hidden))

    module = Net(run, fc=nn.Linear(6, 7), out=nn.Linear(7, 4), **marks("mark"))
    return module, (6,), {"fc": Spot("fc", "mark")}


def weight_norm():
    module, shape, spots = dense()
    nn.utils.parametrizations.weight_norm(module[0])
    nn.utils.weight_norm(module[3])
    return module, shape, spots


def hub_resnet():
    import transformers

    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], num_labels=4)
    module = transformers.ResNetForImageClassification(config)
    spots = {}
    for name, part in module.named_modules():
        if hasattr(part, "convolution"):
            last = "activation" if hasattr(part, "activation") else "normalization"
            spots[f"{name}.convolution"] = Spot(f"{name}.normalization", f"{name}.{last}")
    return module, (3, 16, 16), spots


def hub_vit():
    import transformers

    config = transformers.ViTConfig(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=6, image_size=8, patch_size=4,
        num_labels=4, initializer_range=0.5,
    )  # fmt: skip
    module = transformers.ViTForImageClassification(config)
    for tensor in module.parameters():  # exporters store equal tensors once
        tensor.data += 0.1 * torch.randn_like(tensor)
    act = next(name for name, part in module.named_modules() if "GELU" in type(part).__name__)
    spots = {
        name: Spot(name, act if len(part.weight) == 6 else name, -1 if isinstance(part, nn.Linear) else 1)
        for name, part in module.named_modules()
        if isinstance(part, nn.Linear | nn.Conv2d) and name != "classifier"
    }
    return module, (3, 8, 8), spots
