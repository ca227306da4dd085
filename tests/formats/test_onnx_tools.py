"""ONNX files as onnxruntime's own tools leave them, against onnxruntime's answers."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.float16 import convert_float_to_float16

import neurofault as nf

X = np.random.default_rng(0).random((40, 5), np.float32)


def network(first):
    """`first` is a node that makes "start" of the inputs, and may use the constant "offset"."""
    random = np.random.default_rng(1)
    constants = {"a": random.normal(size=(5, 7)), "b": random.normal(size=(7, 3)), "offset": np.array(5000)}
    nodes = [
        first,
        helper.make_node("MatMul", ["start", "a"], ["sums"], "hidden"),
        helper.make_node("Relu", ["sums"], ["values"], "relu"),
        helper.make_node("MatMul", ["values", "b"], ["scores"], "head"),
    ]
    inputs = [helper.make_tensor_value_info(name, 1, [None, 5]) for name in first.input if name != "offset"]
    outputs = [helper.make_tensor_value_info("scores", 1, [None, 3])]
    weights = [numpy_helper.from_array(array.astype(np.float32), name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "network", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def inspected(path, x):
    answers = onnxruntime.InferenceSession(path).run(None, {"x": x})[0].argmax(1)
    return nf.inspect(path, nf.Data(x, answers))


@pytest.mark.parametrize("operator", ["Identity", "Hardmax"], ids=["run in torch", "run in onnxruntime"])
def test_nodes_may_come_in_any_order(operator, tmp_path):
    model = network(helper.make_node(operator, ["x"], ["start"]))
    model.graph.node.reverse()
    onnx.save(model, path := tmp_path / "model.onnx")
    result = inspected(path, X)
    assert result.accuracy == 1
    assert [layer["neurons"] for layer in result.layers] == [7]


def test_a_file_in_16_bits_gets_its_input_in_the_32_that_it_declares(tmp_path):
    model = network(helper.make_node("Sub", ["x", "offset"], ["start"], "centre"))
    model = convert_float_to_float16(model, keep_io_types=True, node_block_list=["centre"])
    onnx.save(model, path := tmp_path / "model.onnx")
    assert inspected(path, 2 * X + 4999).accuracy == 1


def test_a_quantized_file_of_two_inputs_answers_as_in_onnxruntime(tmp_path):
    onnx.save(network(helper.make_node("Add", ["x", "shift"], ["start"])), tmp_path / "model.onnx")
    quantize_dynamic(tmp_path / "model.onnx", tmp_path / "small.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "small.onnx")
    draw = np.random.default_rng(0)
    inputs = {one.name: draw.random((30, one.shape[1]), "f") for one in session.get_inputs()}
    expected = session.run(None, inputs)[0].argmax(1)
    assert nf.inspect(tmp_path / "small.onnx", nf.Data(inputs, expected)).score == 1
