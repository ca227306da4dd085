"""A small network, and the ways in which users export one."""

import copy
import functools
from collections import OrderedDict

import numpy as np
import onnxruntime
import torch
from onnxruntime import quantization
from support import digits, fitted, unseen
from torch import nn

DATA = unseen(200)
X = torch.tensor(DATA.x[:, None] / 255).float()


def network():
    layers = {"conv1": nn.Conv2d(1, 6, 3, 2, 1), "bn1": nn.BatchNorm2d(6), "act1": nn.ReLU()}
    layers |= {"conv2": nn.Conv2d(6, 8, 3, 2, 1), "act2": nn.ReLU(), "flatten": nn.Flatten(), "fc1": nn.Linear(392, 24)}
    layers |= {"act3": nn.ReLU(), "fc2": nn.Linear(24, 24), "act4": nn.ReLU(), "out": nn.Linear(24, 10)}
    return nn.Sequential(OrderedDict(layers))


@functools.cache
def _trained(seed):
    torch.manual_seed(seed)
    x, y = digits()
    return fitted(network(), torch.tensor(x[2000:, None] / 255).float(), torch.tensor(y[2000:]), 120)


def trained(seed=0):
    return copy.deepcopy(_trained(seed))


def exported(module, path, rows=None):
    axes = None if rows else {"x": [0]}
    torch.onnx.export(module, (X[: rows or 1],), path, input_names=["x"], dynamic_axes=axes, dynamo=False)
    return path


def quantized(path, scale=1, **options):
    class Rows(quantization.CalibrationDataReader):
        batches = iter([{"x": scale * X.numpy()}])

        def get_next(self):
            return next(self.batches, None)

    quantization.quantize_static(path, out := path.with_name("int8.onnx"), Rows(), **options)
    return out


def in_onnxruntime(path, x):
    return onnxruntime.InferenceSession(path).run(None, {"x": x[:, None].astype(np.float32) / 255})[0].argmax(1)
