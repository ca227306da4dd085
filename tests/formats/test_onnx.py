import cloudpickle
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from core import checks, zoo
from core.checks import close, inputs, running
from onnx import helper, numpy_helper

from neurofault.base.errors import InputError
from neurofault.core import with_weights
from neurofault.formats.models.load import as_model, load_model, save_model

pytestmark = pytest.mark.filterwarnings("ignore")


def runtime(path, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    return np.concatenate([session.run(None, {session.get_inputs()[0].name: row[None].numpy()})[0] for row in x])


def export(module, x, path, opset=17, dynamic=False, dynamo=False):
    free = {"dynamic_shapes": ({0: "rows"},)} if dynamo else {"dynamic_axes": {"x": {0: "rows"}}}
    torch.onnx.export(
        module.eval(), (x[: 1 + (dynamic and dynamo)],), path, input_names=["x"], opset_version=opset, dynamo=dynamo,
        verbose=False, **(free if dynamic else {}),
    )  # fmt: skip
    return path


NETWORKS = [
    zoo.dense, zoo.viewed, zoo.residual, zoo.depthwise, zoo.conv1d, zoo.vit, zoo.transformer, zoo.lstm,
    zoo.stacked_lstm_state, zoo.time_first_gru, zoo.hub_vit, zoo.spelled_out,
]  # fmt: skip


@pytest.mark.parametrize(
    ("build", "options"),
    [(build, {"dynamic": dynamic}) for build in NETWORKS for dynamic in (False, True)]
    + [(zoo.depthwise, {"opset": opset}) for opset in (8, 9, 11, 13, 20)]
    + [(zoo.vit, {"opset": 14}), (zoo.vit, {"opset": 20})]
    + [(build, {"dynamo": True, "opset": 20}) for build in (zoo.vit, zoo.lstm)]
    + [(zoo.vit, {"dynamo": True, "opset": 18, "dynamic": True})],
    ids=lambda value: getattr(value, "__name__", None) or "-".join(f"{k}={v}" for k, v in value.items()),
)
def test_an_export_matches_onnxruntime_and_has_the_neurons_of_its_module(build, options, tmp_path):
    module, shape, spots = build()
    x = inputs(shape)
    path = export(module, x, tmp_path / "m.onnx", **options)
    model = load_model(path)
    with running(model, x) as network:
        close(network.logits(x), runtime(path, x))
        checks.check_slots(network, x)
        checks.check_tail(network, x)
    # ONNX has one node for each layer of a stack, and our layer in torch is the last.
    checks.check_against_hooks(model, module, spots, x, ["rnn#2"] if build is zoo.stacked_lstm_state else None)


def graph(path, nodes, shape, constants=None, opset=13, listed=False):
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()]
    given = [helper.make_tensor_value_info("x", 1, (1, *shape))]
    given += [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in tensors if listed]
    body = helper.make_graph(nodes, "g", given, [helper.make_tensor_value_info("y", 1, None)], tensors)
    onnx.save(helper.make_model(body, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), path)
    return path


def floats(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


POOL = {"kernel_shape": [3, 2], "strides": [2, 2]}


@pytest.mark.parametrize(
    ("operator", "opset", "constants", "attributes"),
    [
        ("Conv", 8, [floats(2, 3, 2, 4)], {"auto_pad": "SAME_UPPER", "strides": [2, 1]}),
        ("Conv", 11, [floats(2, 3, 2, 4)], {"auto_pad": "SAME_LOWER"}),
        ("Conv", 11, [floats(3, 1, 2, 2), floats(3)], {"pads": [0, 1, 2, 0], "group": 3, "dilations": [2, 1]}),
        (
            "ConvTranspose",
            11,
            [floats(3, 2, 3, 3)],
            {"strides": [2, 2], "pads": [1, 0, 0, 1], "output_padding": [1, 1]},
        ),
        ("MaxPool", 8, [], POOL | {"auto_pad": "SAME_UPPER"}),
        ("MaxPool", 12, [], POOL | {"ceil_mode": 1}),
        ("AveragePool", 11, [], POOL | {"auto_pad": "SAME_UPPER"}),
        ("AveragePool", 11, [], POOL | {"pads": [1, 1, 0, 0], "count_include_pad": 1}),
        ("AveragePool", 19, [], POOL | {"pads": [1, 1, 1, 1]}),
        ("GlobalMaxPool", 8, [], {}),
        ("LRN", 8, [], {"size": 3, "alpha": 0.5}),
        ("InstanceNormalization", 8, [floats(3), floats(3)], {}),
        ("PRelu", 9, [floats(3, 1, 1)], {}),
        ("Softmax", 11, [], {"axis": 2}),
        ("LogSoftmax", 13, [], {"axis": 2}),
        ("Clip", 9, [], {"min": 0.0, "max": 0.2}),
        ("Clip", 13, [np.float32(0.1)], {}),
        ("Pad", 9, [], {"pads": [0, 1, 0, 2, 0, 0, 1, 0], "value": 2.0}),
        ("Pad", 13, [[0, 0, 1, 2, 0, 0, 2, 1]], {"mode": "reflect"}),
        ("Slice", 9, [], {"starts": [1, -3], "ends": [99, -1], "axes": [2, 3]}),
        ("Slice", 13, [[-1], [-99], [3], [-2]], {}),
        ("Gather", 13, [[[0, -1], [1, 1]]], {"axis": 2}),
        ("ReduceMean", 13, [], {"axes": [2, 3], "keepdims": 0}),
        ("ReduceL2", 18, [[-1]], {}),
        ("Reshape", 13, [[1, 0, -1]], {}),
        ("Reshape", 13, [[-1, 126]], {}),
        ("Tile", 13, [[1, 2, 1, 1]], {}),
        ("Selu", 8, [], {}),
        ("Softsign", 8, [], {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_operator_matches_onnxruntime_with_initializers_listed_as_inputs(
    operator, opset, constants, attributes, tmp_path
):
    named = {f"c{number}": value for number, value in enumerate(constants)}
    node = helper.make_node(operator, ["x", *named], ["y"], **attributes)
    path, x = graph(tmp_path / "m.onnx", [node], (3, 6, 7), named, opset, listed=True), inputs((3, 6, 7)) - 0.5
    close(load_model(path).module(x), runtime(path, x))


def test_all_unsupported_operators_are_listed_at_once(tmp_path):
    nodes = [helper.make_node("Det", ["x"], ["a"]), helper.make_node("Acosh", ["a"], ["y"])]
    with pytest.raises(InputError, match="Acosh, Det"):
        load_model(graph(tmp_path / "m.onnx", nodes, (3, 3)))


def test_a_graph_that_mixes_its_rows_is_refused(tmp_path):
    nodes = [helper.make_node("ReduceMean", ["x"], ["a"]), helper.make_node("Sub", ["x", "a"], ["y"])]
    with pytest.raises(InputError, match="dynamic batch"):
        load_model(graph(tmp_path / "m.onnx", nodes, (6,)))


@pytest.mark.parametrize("external", [False, True])
def test_a_changed_model_is_written_back_and_sent_to_workers(external, tmp_path):
    module, shape, _ = zoo.viewed()
    x = inputs(shape)
    path = export(module, x, tmp_path / "in.onnx")
    onnx.save(onnx.load(path), path, save_as_external_data=external, location="in.data", size_threshold=100)
    originals = {file: file.read_bytes() for file in tmp_path.iterdir()}
    model = load_model(path)
    with running(model, x) as network, cloudpickle.loads(cloudpickle.dumps(network)).running() as copy:
        close(copy.run(x, read=[0])[1], network.run(x, read=[0])[1])
        weight = network.anatomy.layers[0].slots[0].parameter
    save_model(with_weights(model, {weight: torch.ones(5, 3, 3, 3)}), tmp_path / "new" / "out.onnx", False)
    close(model.module(x), module(x))
    module.conv.weight.data.fill_(1)
    close(runtime(tmp_path / "new" / "out.onnx", x), module(x))
    found = {
        t.name: torch.tensor(numpy_helper.to_array(t)) for t in onnx.load(tmp_path / "new/out.onnx").graph.initializer
    }
    torch.testing.assert_close(found, dict(module.state_dict()), rtol=0, atol=0)
    assert all(file.read_bytes() == content for file, content in originals.items())
    if external:
        (tmp_path / "in.data").unlink()
        with pytest.raises(InputError, match=r"in\.data"):
            load_model(path)


def test_one_network_has_the_same_values_in_pytorch_keras_and_onnx(tmp_path):
    import keras
    from keras import layers

    module, shape, spots = zoo.conv()
    twin = keras.Sequential([
        keras.Input((8, 8, 3)), layers.Conv2D(5, 3), layers.BatchNormalization(epsilon=1e-5), layers.ReLU(),
        layers.MaxPool2D(), layers.Permute((3, 1, 2)), layers.Flatten(), layers.Dense(6, "relu"),
        layers.Dense(4, "softmax"),
    ])  # fmt: skip
    tensors = [t for t in module.state_dict().values() if t.ndim]
    twin.set_weights([(t.permute(2, 3, 1, 0) if t.ndim == 4 else t.t()).numpy() for t in tensors])
    x = inputs(shape)
    logits, values = checks.by_hooks(module, spots, x)
    for model in (module, twin, export(module, x, tmp_path / "m.onnx")):
        with running(as_model(model), x) as network:
            found = network.run(x, read=network.all_layers)
        close(found[0], logits)
        close(found[1], torch.cat(list(values.values()), 1))
