"""When the model takes no arrangement of the data, the message has the true cause."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import neurofault as nf

IMAGES = np.zeros((4, 8, 8), np.uint8), [0, 1, 0, 1]


class Net(nn.Module):
    def __init__(self, then):
        super().__init__()
        self.conv, self.then = nn.Conv2d(1, 3, 3), then

    def forward(self, x):
        return self.then(self.conv(x))


def refusal(model, data):
    with pytest.raises(nf.InputError) as caught:
        nf.inspect(model, data)
    return str(caught.value)


@pytest.mark.parametrize(("name", "step"), [("Id", 7), ("sample", 1), ("user id", 3)])
def test_a_column_that_numbers_the_rows_is_named(name, step):
    Path("t.csv").write_text(f"a,{name},b,label\n" + "".join(f"{n % 2},{n * step},{n / 7},{n % 2}\n" for n in range(9)))
    said = refusal(nn.Linear(2, 2), "t.csv")
    assert "3 columns" in said
    assert said.replace("'", "").endswith(f"as in --drop {name}.")


def test_an_array_is_not_told_to_use_an_option_of_files():
    said = refusal(nn.Linear(2, 2), (np.arange(12.0).reshape(4, 3), [0, 1, 0, 1]))
    assert ("3 columns" in said, "takes 2" in said, "--drop" in said) == (True, True, False)


@pytest.mark.parametrize(
    ("then", "words"),
    [
        (lambda x: x, "segmentation"),
        (lambda x: {"out": x, "aux": x}, "segmentation"),
        (lambda x: x.flatten(2), "detection"),
        (lambda x: [{"boxes": one.view(-1, 4), "scores": one.flatten()} for one in x], "detection"),
        (lambda x: (x.flatten(2), x.flatten(2)), "detection"),
    ],
)
def test_other_tasks_are_named(then, words):
    said = refusal(Net(then), IMAGES)
    assert words in said
    assert "--output" not in said


@pytest.mark.parametrize(
    ("then", "words"),
    [
        (lambda x: x.hidden_size, "AttributeError"),
        (lambda x: {}["features"], "KeyError"),
        (lambda x: 1 / 0, "ZeroDivisionError"),
        (lambda x: torch.relu(x, x), "TypeError"),
    ],
)
def test_a_bug_in_the_models_code_is_not_blamed_on_the_data(then, words):
    said = refusal(Net(then), IMAGES)
    assert words in said
    assert said.endswith("Correct its code.")


def test_a_model_of_two_inputs_and_one_of_another_size():
    assert "takes 2 inputs (input1, input2)" in refusal(nn.Bilinear(8, 8, 2), IMAGES)
    assert "--size" in refusal(Net(nn.Sequential(nn.Flatten(), nn.Linear(5, 2))), IMAGES)
