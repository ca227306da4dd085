"""ONNX's operators as differentiable torch calls.

A function's signature says what it supports, and `onnx_nodes` refuses the rest on loading. Its positional
parameters are the operator's inputs. Attributes arrive by their ONNX names, and a `Literal` lists the values that
work; a parameter may be there for that alone. One that has no default here gets that of the file's opset. A parameter
named `opset` or `outputs` gets the file's opset, or the number of the node's outputs.
"""

from neurofault.formats.models.onnx_operators import arithmetic, normalization, resize, sequences, shapes, windows
from neurofault.formats.models.onnx_operators.values import Operator

OPERATORS: dict[str, Operator] = {
    name: operator
    for family in (arithmetic, normalization, resize, sequences, shapes, windows)
    for name, operator in family.OPERATORS.items()
}
# How many outputs are computed, where that is more than the first.
OUTPUTS = {"LSTM": 3, "GRU": 2, "RNN": 2, "Split": 2**31}
# Inputs that are settings or statistics, never weights: operator, and first such position.
NOT_WEIGHTS = {"BatchNormalization": 3, "Attention": 3, "Range": 0}
NOT_WEIGHTS |= dict.fromkeys(("Clip", "Pow", "Pad", "Dropout", "Resize", "Upsample", "RotaryEmbedding"), 1)
