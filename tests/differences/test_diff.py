"""A fault is planted in one layer of an export. `diff` must name that layer, and say what differs there."""

import copy
import json

import numpy as np
import pandas as pd
import pytest
import torch
from exporting import DATA, X, exported, in_onnxruntime, quantized, trained
from onnxruntime import quantization
from support import SHARED, needs_shared
from torch import nn

import neurofault as nf
from neurofault.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::torch.jit.TracerWarning")


def with_outlier():
    """It computes the same, with one of fc1's neurons 500 times larger."""
    module = trained()
    neuron = module[:8](X).amax(0).argmax()
    module.fc1.weight.data[neuron] *= 500
    module.fc1.bias.data[neuron] *= 500
    module.fc2.weight.data[:, neuron] /= 500
    return module


def weight(name, change):
    return lambda module: (one := module.get_submodule(name).weight).data.copy_(change(one.data.clone()))


def before(name, change):
    return lambda module: module.get_submodule(name).register_forward_pre_hook(lambda _, x: change(x[0]))


def one_sided(module):
    module.conv2.padding = 0
    before("conv2", lambda x: nn.functional.pad(x, (0, 1, 0, 1)))(module)


FAULTS = {
    "transposed": (weight("fc2", lambda w: w.T), "fc2", "weight-order", "is transposed"),
    "mirrored": (weight("conv2", lambda w: w.flip(2, 3)), "conv2", "weight-order", "mirrored"),
    "flattened last": (before("flatten", lambda x: x.permute(0, 2, 3, 1)), "fc1", "layout", "channels last"),
    "scale": (before("conv1", lambda x: 2 * x - 1), "conv1", "input-scale", "by 2 and shifted by -1"),
    "epsilon": (lambda m: setattr(m.bn1, "eps", 0.01), "conv1", "epsilon", "bn1 is 1e-05 in the first model, and 0.01"),
    "one-sided": (one_sided, "conv2", "padding", "pads more after"),
    "circular": (lambda m: setattr(m.conv2, "padding_mode", "reflect"), "conv2", "padding", "Only the border"),
    "leaky": (lambda m: setattr(m, "act3", nn.LeakyReLU(0.2)), "act3", "activation", "leaky ReLU of slope 0.2"),
    "left out": (lambda m: setattr(m, "act2", nn.Identity()), "act2", "activation", "applies no activation"),
    "clipped": (lambda m: setattr(m, "act4", nn.Hardtanh(0, 3)), "act4", "clipping", "0 to 3"),
    "bias": (lambda m: m.conv2.bias.data.add_(0.5), "conv2", "bias", "bias differs"),
    "last layer": (weight("out", lambda w: w.roll(1, 0)), "out", None, "None of the known causes"),
}


@pytest.mark.parametrize(("plant", "layer", "cause", "words"), FAULTS.values(), ids=FAULTS)
def test_the_layer_at_fault_is_the_only_one_blamed(plant, layer, cause, words, tmp_path):
    plant(faulty := trained())
    result = nf.diff(trained(), DATA, against=exported(faulty, tmp_path / "m.onnx"), seeds=1)
    (found,) = result.layers
    assert (found["layer"], found["cause"]) == (layer, cause)
    assert words in found["evidence"].replace(str(tmp_path / "m.onnx"), "the second model")
    assert found["fix"].endswith("With this layer alone computed as in the first model, 100% of the difference goes.")
    assert result.disagree == (trained()(X).argmax(1) != faulty(X).argmax(1)).double().mean()


def test_two_faults_are_both_named():
    faulty = trained()
    faulty.act1 = nn.LeakyReLU(0.4)
    weight("fc2", lambda w: w.T)(faulty)
    layers = nf.diff(trained(), DATA, against=faulty, seeds=1).layers
    assert [one["layer"] for one in layers] == ["fc2", "act1"]
    assert "100% of the difference goes" not in layers[0]["fix"]


@pytest.mark.parametrize("rows", [None, 1, 4])
def test_a_faithful_export_is_not_blamed_whatever_its_batch_size(rows, tmp_path):
    result = nf.diff(trained(), DATA, against=exported(trained(), tmp_path / "m.onnx", rows), seeds=4)
    assert (result.layers, result.disagree, result.generate.failures) == ([], 0, 0)
    profile = result.to_dict()["profile"]
    assert {"conv1", "conv2", "fc1", "fc2", "out"} <= {one["layer"] for one in profile}
    assert max(one["drift"] for one in profile) < 1e-4


class Sequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoderLayer(28, 4, 32, 0, batch_first=True)
        self.gru, self.out = nn.GRU(28, 16, batch_first=True), nn.Linear(16, 10)

    def forward(self, x):
        return 20 * self.out(self.gru(self.encoder(x.flatten(1, 2)))[0][:, -1])


@pytest.mark.parametrize(("layer", "name"), [("encoder.self_attn", "in_proj_weight"), ("gru", "weight_ih_l0")])
def test_a_layer_that_the_export_takes_apart_is_found_with_its_blocks_out_of_order(layer, name, tmp_path):
    module = Sequences().eval()
    tensor = (faulty := copy.deepcopy(module)).get_parameter(f"{layer}.{name}").data
    tensor.copy_(tensor.roll(len(tensor) // 3, 0))
    (found,) = nf.diff(module, DATA, against=exported(faulty, tmp_path / "m.onnx", 1), seeds=1).layers
    assert found["layer"] == layer
    assert "could not be told apart" not in found["evidence"]


def test_separate_trainings_get_no_layer():
    result = nf.diff(trained(), DATA, against=trained(1), seeds=1)
    assert result.layers == []
    assert "two separate trainings" in str(result)


def test_a_keras_port_with_channels_last_is_matched_and_its_padding_named():
    import keras

    layers, module = keras.layers, trained()
    port = keras.Sequential([
        keras.Input((28, 28, 1)), layers.ZeroPadding2D(), layers.Conv2D(6, 3, 2),
        layers.BatchNormalization(epsilon=1e-5), layers.ReLU(),
        layers.Conv2D(8, 3, 2, "same", activation="relu", name="second"), layers.Permute((3, 1, 2)),
        layers.Flatten(), layers.Dense(24, "relu"), layers.Dense(24, "relu"), layers.Dense(10, "softmax"),
    ])  # fmt: skip
    tensors = [one for name, one in module.state_dict().items() if "tracked" not in name]
    port.set_weights([one.permute(*range(2, one.ndim), *[1, 0][2 - min(one.ndim, 2) :]).numpy() for one in tensors])
    for first, second, names in ((module, port, ("conv2", "second")), (port, module, ("second", "conv2"))):
        (found,) = nf.diff(first, DATA, against=second, seeds=1).layers
        assert (found["layer"], found["against_layer"], found["cause"]) == (*names, "padding")


@pytest.mark.parametrize("form", list(quantization.QuantFormat))
def test_quantizing_without_the_listed_nodes_wins_the_accuracy_back(form, tmp_path):
    source, options = exported(with_outlier(), tmp_path / "m.onnx"), {"quant_format": form}
    options["activation_type"] = quantization.QuantType.QUInt8
    result = nf.diff(source, DATA, against=quantized(source, **options), seeds=1)
    assert (result.layers[0]["layer"], result.layers[0]["cause"]) == ("/fc1/Gemm", "outlier")
    assert result.against_accuracy == (in_onnxruntime(tmp_path / "int8.onnx", DATA.x) == DATA.y).mean() < 0.6
    cured = quantized(source, **options, nodes_to_exclude=result.nodes_to_exclude)
    assert (in_onnxruntime(cured, DATA.x) == DATA.y).mean() > result.accuracy - 0.02
    assert nf.diff(source, DATA, against=cured, seeds=1).layers == []
    listed = nf.diff(with_outlier(), DATA, against=quantized(source, **options), seeds=1).nodes_to_exclude
    assert {"/fc1/Gemm", "/fc2/Gemm"} <= set(listed)  # the reader too, or its input would still be stored in 8 bits


@pytest.mark.parametrize("form", list(quantization.QuantFormat))
def test_sums_that_overflow_on_this_processor_are_not_taken_for_a_faulty_layer(form, tmp_path):
    """Ink is 255 and each weight is 127 or -127, so two such products do not fit in 16 bits."""
    torch.manual_seed(0)
    module = nn.Sequential(nn.Flatten(), nn.Linear(784, 10, bias=False))
    module[1].weight.data = module[1].weight.data.sign() / 4
    data, source = nf.Data(DATA.x, module(X).argmax(1).numpy()), exported(module, tmp_path / "m.onnx")
    options = {"quant_format": form, "activation_type": quantization.QuantType.QUInt8}
    file = quantized(source, **options)
    differ, result = (in_onnxruntime(file, data.x) != data.y).mean(), nf.diff(source, data, against=file, seeds=1)
    assert result.disagree == differ
    assert [one["cause"] for one in result.layers] == ["overflow"] * int(differ > 0.05)  # with VNNI, there is none
    assert result.nodes_to_exclude == []
    for cure in ({"weight_type": quantization.QuantType.QUInt8}, {"reduce_range": True}):
        assert nf.diff(source, data, against=quantized(source, **options, **cure), seeds=1).layers == []


def test_names_follow_the_order_of_the_arguments_when_the_first_model_is_the_quantized_one(tmp_path):
    result = nf.diff(quantized(exported(with_outlier(), tmp_path / "m.onnx")), DATA, against=with_outlier(), seeds=1)
    assert (result.layers[0]["layer"], result.layers[0]["against_layer"]) == ("/fc1/Gemm", "fc1")


def test_a_file_calibrated_on_another_scale_has_its_input_blamed(tmp_path):
    (found,) = nf.diff(
        trained(), DATA, against=quantized(exported(trained(), tmp_path / "m.onnx"), 255), seeds=1
    ).layers
    assert (found["layer"], found["cause"]) == ("input", "input-scale")


def test_a_quantized_torch_module():
    ao = torch.ao.quantization
    twin = ao.QuantWrapper(with_outlier()).eval()
    twin.qconfig = ao.default_qconfig
    ao.prepare(twin, inplace=True)(X)
    found = nf.diff(with_outlier(), DATA, against=ao.convert(twin), seeds=1).layers[0]
    assert (found["layer"], found["against_layer"], found["cause"]) == ("fc1", "module.fc1", "outlier")


def test_a_regression():
    module, x = (
        nn.Sequential(nn.Linear(5, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 1)),
        torch.randn(80, 5),
    )
    (faulty := copy.deepcopy(module))[3] = nn.Tanh()
    data = nf.Data(x.numpy(), module(x).detach().numpy())
    result = nf.diff(nf.Model(module, tolerance=0.05), data, against=faulty, seeds=5)
    assert result.disagree == ((module(x) - faulty(x)).abs() > 0.05).double().mean()
    assert [one["layer"] for one in result.layers] == ["3"]


@pytest.mark.parametrize("gradients", [True, False])
def test_stored_failures_are_right_in_one_runtime_and_wrong_in_the_other(gradients, tmp_path):
    (faulty := trained()).act1 = nn.LeakyReLU(0.3)
    source, file = exported(trained(), tmp_path / "a.onnx"), exported(faulty, tmp_path / "b.onnx")
    suite = nf.diff(trained() if gradients else source, DATA, against=file, seeds=60, distance=0.2).generate
    assert suite.failures >= (15 if gradients else 3)
    assert (in_onnxruntime(source, suite.x) == suite.y).all()
    assert (in_onnxruntime(file, suite.x) != suite.y).all()
    assert abs(suite.x.astype(int) - DATA.x[suite.source]).max() <= 0.2 * 255


def test_the_command_gates_and_leaves_a_run_that_replay_and_report_take(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (faulty := trained()).act3 = nn.Tanh()
    exported(trained(), "a.onnx"), exported(faulty, "{b}.onnx"), np.savez("d.npz", x=DATA.x, y=DATA.y)
    words = ["diff", "a.onnx", "d.npz", "--against", "{b}.onnx", "--max-disagree"]
    assert main([*words, "0.01", "--out", "run", "--junit", "j.xml", "--markdown", "s.md", "--json"]) == 1
    result, table = json.loads(capsys.readouterr().out), pd.read_csv("run/predictions.csv")
    assert result["disagree_rows"] == table.row[table.predicted != table.against_predicted].tolist()
    assert main([*words, str(result["disagree"]), "--seeds", "1"]) == 0
    assert [main(["replay", model, "run"]) for model in ("a.onnx", "{b}.onnx")] == [0, 1]
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert "Where the difference arises" in page
    assert nf.rebuild_report("run").read_text("utf-8") == page
    assert main(["diff", "a.onnx", "d.npz"]) == 2


def test_models_of_other_classes_are_refused():
    (other := trained()).out = nn.Linear(24, 12)
    with pytest.raises(nf.InputError, match="not versions of one model"):
        nf.diff(trained(), DATA, against=other)


@needs_shared
def test_published_pairs():
    result = nf.diff(SHARED / "models/mnist-8.onnx", DATA, against=SHARED / "real/mnist-12-int8.onnx", seeds=1)
    assert [(one["layer"], one["cause"]) for one in result.layers] == [("Input3", "input-scale")]
    assert "255 times as large" in result.layers[0]["fix"]
    keras = nf.load_model(SHARED / "real/mlperf_pretrainedResnet.h5", bounds=(0, 255))
    photos = nf.load_data(SHARED / "data/cifar10/test.npz", limit=100)
    result = nf.diff(keras, photos, against=SHARED / "real/mlperf_pretrainedResnet_quant.tflite", seeds=1)
    assert (result.layers, result.against_accuracy) == ([], pytest.approx(result.accuracy, abs=0.03))
    assert sum(one["layer"].startswith("conv2d") for one in result.to_dict()["profile"]) == 9
