import pytest
import torch
from support import small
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


def test_the_order_of_a_tables_columns_is_shown_and_a_second_table_must_share_it(tmp_path):
    (tmp_path / "a.csv").write_text("age,label,pay\n1,0,2\n3,1,4\n")
    (tmp_path / "b.csv").write_text("pay,label,age\n2,0,1\n4,1,3\n")
    module = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 2))
    assert "in this order: age, pay." in repr(nf.inspect(module, tmp_path / "a.csv"))
    with pytest.raises(nf.InputError, match="differ in their columns"):
        nf.coverage(module, tmp_path / "a.csv", profile=tmp_path / "b.csv")
