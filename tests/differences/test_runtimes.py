"""Files that only their own runtime can run: what works without gradients does, and the rest says so."""

import pickle

import flatbuffers
import numpy as np
import pytest
import torch
from ai_edge_litert import schema_py_generated as schema
from exporting import DATA, exported, in_onnxruntime, quantized, trained
from onnxruntime import quantization
from torch import nn

import neurofault as nf

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def made(kind, **values):
    vars(one := kind()).update(values)
    return one


def tflite(path, layers, step=None):
    """Dense layers of (weight, bias, ReLU or not). With `step`, the file takes its inputs in 8 bits."""
    buffers, tensors, operators = [schema.BufferT()], [], []

    def tensor(name, shape, data=None, **more):
        buffers.append(made(schema.BufferT, data=None if data is None else data.flatten().view(np.uint8)))
        tensors.append(made(schema.TensorT, name=name, shape=list(shape), buffer=len(buffers) - 1, **more))
        return len(tensors) - 1

    grid = step and made(schema.QuantizationParametersT, scale=[step], zeroPoint=[-128])
    first = last = tensor("x", (1, layers[0][0].shape[1]), type=9 if step else 0, quantization=grid)
    if step:
        last = tensor("real", tensors[0].shape)
        operators.append(made(schema.OperatorT, opcodeIndex=1, inputs=[first], outputs=[last]))
    for number, (weight, bias, relu) in enumerate(layers):
        inputs = [last, tensor(f"w{number}", weight.shape, weight), tensor(f"b{number}", bias.shape, bias)]
        last, fused = (
            tensor(f"dense{number}", (1, len(bias))),
            made(schema.FullyConnectedOptionsT, fusedActivationFunction=relu),
        )
        options = {"builtinOptionsType": schema.BuiltinOptions.FullyConnectedOptions, "builtinOptions": fused}
        operators.append(made(schema.OperatorT, inputs=inputs, outputs=[last], **options))
    numbers = schema.BuiltinOperator.FULLY_CONNECTED, schema.BuiltinOperator.DEQUANTIZE
    codes = [made(schema.OperatorCodeT, builtinCode=n, deprecatedBuiltinCode=n, version=2) for n in numbers]
    graph = made(schema.SubGraphT, tensors=tensors, operators=operators, inputs=[first], outputs=[last])
    builder = flatbuffers.Builder()
    builder.Finish(
        made(schema.ModelT, version=3, operatorCodes=codes, subgraphs=[graph], buffers=buffers).Pack(builder), b"TFL3"
    )
    path.write_bytes(builder.Output())
    return path


@pytest.fixture
def dense():
    module, x = (
        nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 12), nn.ReLU(), nn.Linear(12, 3)),
        torch.rand(90, 6),
    )
    for layer in module[::2]:
        nn.init.normal_(layer.weight)
    layers = [
        [one.weight.detach().numpy(), one.bias.detach().numpy(), int(one is not module[4])] for one in module[::2]
    ]
    return module, layers, nf.Data(x.numpy(), module(x).argmax(1).numpy())


def test_a_tflite_file_gives_the_answers_and_neurons_of_its_source(dense, tmp_path):
    module, layers, data = dense
    model = pickle.loads(pickle.dumps(nf.load_model(tflite(tmp_path / "m.tflite", layers))))
    torch.testing.assert_close(model.module(torch.tensor(data.x)), module(torch.tensor(data.x)))
    assert nf.coverage(model, data).values == nf.coverage(module, data).values
    assert nf.inspect(tflite(tmp_path / "8.tflite", layers, 1 / 255), data).accuracy > 0.95


def test_two_tflite_files_are_compared(dense, tmp_path):
    _, layers, data = dense
    first = tflite(tmp_path / "a.tflite", layers)
    (found,) = nf.diff(first, data, against=tflite(tmp_path / "8.tflite", layers, 1.0), seeds=2).layers
    assert (found["layer"], found["cause"]) == ("x", "input-scale")
    layers[1][0] = layers[1][0].T.copy()
    (found,) = nf.diff(first, data, against=tflite(tmp_path / "b.tflite", layers), seeds=2).layers
    assert (found["layer"], found["cause"]) == ("dense1", "weight-order")


@pytest.mark.parametrize("length", [0, 7, 300])
def test_a_tflite_file_that_is_cut_off_is_named(length, dense, tmp_path):
    path = tflite(tmp_path / "m.tflite", dense[1])
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(nf.InputError, match=r"m\.tflite"):
        nf.load_model(path)


@pytest.mark.parametrize("how", ["static", "dynamic"])
def test_a_quantized_file_is_checked_as_onnxruntime_runs_it(how, tmp_path):
    path = quantized(source := exported(trained(), tmp_path / "m.onnx"))
    if how == "dynamic":
        quantization.quantize_dynamic(source, path, op_types_to_quantize=["MatMul"])
    result = nf.check(path, DATA, seeds=3, distance=0.3, out=tmp_path / "run")
    assert result.accuracy == pytest.approx(
        (in_onnxruntime(path, DATA.x) == DATA.y).mean(), abs=0.01 * (how == "dynamic")
    )
    assert [one["neurons"] for one in nf.inspect(path, DATA).layers] == [6, 8, 24, 24]
    assert result.localize.neurons
    assert result.not_tested["backdoor"] == "the model gives no gradients"
    assert nf.diff(trained(), DATA, against=path, seeds=1).layers == []


def test_what_needs_gradients_or_weights_says_what_works(tmp_path):
    path = quantized(exported(trained(), tmp_path / "m.onnx"))
    for call in (nf.generate, lambda *given: nf.robustness(*given, metric="pgd")):
        with pytest.raises(nf.InputError, match="These work without gradients"):
            call(path, DATA)
    with pytest.raises(nf.InputError, match=r"is quantized.*Repair the model that it was made from"):
        nf.repair(path, DATA)
    with pytest.raises(nf.InputError, match="Use --method ochiai"):
        nf.localize(path, DATA)
    compared = nf.compare(path, (DATA.x[:20], DATA.y[:20]), seeds=1, queries=5, repeats=1)
    assert [row["method"] for row in compared.methods] == ["deephunter", "noise"]
    assert nf.robustness(path, DATA).metrics
