import keras
import pytest
import torch
from keras import layers
from support import digits, small
from torch import nn

import neurofault as nf


def test_a_model_is_described_without_data_if_its_input_shape_is_known():
    found = nf.inspect(nf.Model(nn.Sequential(small(), nn.Softmax(1)), input_shape=(1, 28, 28)))
    assert [tuple(layer.values()) for layer in found.layers] == [("0.conv", "convolution", 4), ("0.fc", "dense", 24)]
    assert (found.output, found.parameters) == ("10 classes, ending in softmax", 26 * 4 + 145 * 24 + 25 * 10)
    assert found.to_dict()["accuracy"] is None
    assert "--input-shape" in repr(nf.inspect(small()))


def test_a_poor_model_of_unscaled_photos_gets_a_hint():
    module, x = nn.Sequential(nn.Flatten(), nn.Linear(48, 10)), torch.rand(20, 3, 4, 4)
    module[1].bias.data = -module[1].weight.data.sum(1) / 2  # or it would give one class for all, which is chance
    y = module(x).argmax(1)
    assert not nf.inspect(module, (x, y)).notes
    y[::2] = (y[::2] + 1) % 10
    assert "--mean" in nf.inspect(module, (x, y)).notes[0]
    assert not nf.inspect(nf.Model(module, mean=0), (x, y)).notes


@pytest.mark.filterwarnings("ignore")
def test_one_network_gets_the_same_ranking_as_pytorch_keras_and_onnx(tmp_path):
    module, data = small(), tuple(part[:400] for part in digits())
    module.fc.weight.data[3] *= -3
    twin = keras.Sequential([
        keras.Input((28, 28, 1)), layers.Conv2D(4, 5, 2, activation="relu", name="conv"), layers.MaxPool2D(),
        layers.Permute((3, 1, 2)), layers.Flatten(), layers.Dense(24, "relu", name="fc"), layers.Dense(10, "softmax"),
    ])  # fmt: skip
    twin.set_weights([(t.permute(2, 3, 1, 0) if t.ndim == 4 else t.t()).numpy() for t in module.state_dict().values()])
    twin.save(tmp_path / "m.keras")
    torch.onnx.export(module, (torch.zeros(1, 1, 28, 28),), tmp_path / "m.onnx", dynamo=False)
    for method, options in (("refit", {}), ("ochiai", {}), ("shapley", {"seeds": 10})):
        rankings = [
            [str(neuron) for neuron in nf.localize(model, data, method=method, top=5, **options).neurons]
            for model in (module, tmp_path / "m.keras", tmp_path / "m.onnx")
        ]
        assert len(rankings[0]) == 5
        assert rankings[0] == rankings[1] == rankings[2]


def test_the_order_of_a_tables_columns_is_shown_and_a_second_table_must_share_it(tmp_path):
    (tmp_path / "a.csv").write_text("age,label,pay\n1,0,2\n3,1,4\n")
    (tmp_path / "b.csv").write_text("pay,label,age\n2,0,1\n4,1,3\n")
    module = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 2))
    assert "in this order: age, pay." in repr(nf.inspect(module, tmp_path / "a.csv"))
    with pytest.raises(nf.InputError, match="differ in their columns"):
        nf.coverage(module, tmp_path / "a.csv", profile=tmp_path / "b.csv")
