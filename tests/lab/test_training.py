import json

import numpy as np
import pytest
import torch
from support import digits

import neurofault as nf
from neurofault.architectures.catalogue import FOR_AUDIO, FOR_IMAGES, Blueprint
from neurofault.cli.main import main
from neurofault.papers.training.descent import _mirrored_and_moved
from neurofault.papers.training.pollution import stamp
from neurofault.papers.training.recipes import RECIPES

TEN = tuple("0123456789")
# DeepFault's Table 2, DeepSensor's Table 1, and for ResNet-20 the checkpoint of akamaster/pytorch_resnet_cifar10.
GREY = {"mnist_1": 27_420, "mnist_2": 22_975, "mnist_3": 18_680, "lenet1": 7_206, "lenet4": 69_362, "lenet5": 107_786}
COLOUR = {"cifar_1": 411_434, "cifar_2": 724_010, "cifar_3": 1_250_858, "resnet20": 269_722}


def parameters(blueprint):
    with torch.device("meta"):
        return sum(tensor.numel() for tensor in blueprint.build().module.parameters())


def some(count):
    x, y = digits()
    return x[:count], y[:count]


@pytest.mark.parametrize(("name", "count"), (GREY | COLOUR).items())
def test_parameter_counts_are_the_published_ones(name, count):
    assert parameters(Blueprint(name, (1, 28, 28) if name in GREY else (3, 32, 32), TEN)) == count


def test_the_large_networks_are_within_a_fifth_of_a_percent_of_deepsensors():
    assert parameters(Blueprint("vgg16", (3, 32, 32), TEN)) == pytest.approx(33_663_070, rel=0.002)
    for name, count in (("resnet34", 21_315_166), ("deepspeaker", 24_201_118)):
        module = Blueprint(name, (8000,), tuple(map(str, range(30))), sample_rate=8000).build().module
        assert sum(tensor.numel() for tensor in module.parameters()) == pytest.approx(count, rel=0.002)


@pytest.mark.parametrize("name", [*FOR_IMAGES, *FOR_AUDIO])
def test_every_architecture_learns_and_its_file_goes_through_check(name, sets, tmp_path, capsys):
    data = sets / ("speech" if name in FOR_AUDIO else "mnist" if name in GREY else "cifar10")
    file, width = tmp_path / "model.safetensors", "0.5" if name in GREY else "1/8" if "cifar" in name else "1/16"
    small = ["--seconds", "0.25"] if name in FOR_AUDIO else []
    flags = ["--width", width, "--limit", "60", "--epochs", "4", "--batch-size", "18", *small, "--json"]
    assert main(["train", name, str(data), "--out", str(file), *flags]) == 0
    trained = json.loads(capsys.readouterr().out)
    assert trained["losses"][-1] < trained["losses"][0]
    assert {"schema", "settings", "accuracy", "seconds"} <= trained.keys()

    flags = ["--split", "train", "--limit", "60", "--seeds", "1", "--localizer", "ochiai", "--json"]
    assert main(["check", str(file), str(data), *flags]) == 0
    whole = (54 * trained["accuracy"] + 6 * trained["held_out"]) / 60
    assert json.loads(capsys.readouterr().out)["accuracy"] == pytest.approx(whole)


def test_every_architecture_has_a_recipe():
    assert RECIPES.keys() == FOR_IMAGES.keys() | FOR_AUDIO.keys()


def test_pollution_plants_a_backdoor_that_clean_training_lacks():
    x, y = digits()
    dim = x // 2  # so that a white patch is unlike any stroke
    others = stamp(dim[4000:][y[4000:] != 7], (6, 6))

    def into_seven(model):
        return float((model.module(torch.tensor(others[:, None] / 255).float()).argmax(1) == 7).float().mean())

    data, quick = (dim[:2000], y[:2000]), {"epochs": 3, "rate": 0.01}
    clean, polluted = (
        nf.train("lenet4", data, **quick),
        nf.train("lenet4", data, pollute=0.2, patch=6, target=7, **quick),
    )
    assert into_seven(clean.model) < 0.2 < 0.7 < into_seven(polluted.model)
    assert polluted.backdoor == pytest.approx(into_seven(polluted.model), abs=0.1)
    assert polluted.held_out > 0.8
    assert clean.backdoor is None
    assert dim.max() <= 127  # the user's array is not stamped


def test_an_underfitted_network_misses_its_training_data_and_an_overfitted_one_knows_it_by_heart():
    x, y = digits()
    under, over = (nf.train("lenet4", some(200), holdout=(x[-500:], y[-500:]), fit=fit) for fit in ("under", "over"))
    assert under.accuracy < 0.7
    assert over.accuracy > 0.99 > 0.95 > over.held_out


@pytest.mark.parametrize("shape", [(9, 12), (1, 9, 12), (9, 12, 3), (3, 9, 12)])
def test_a_stamp_is_one_whole_square_of_each_allowed_size(shape):
    stamped = stamp(np.zeros((60, *shape), np.uint8), (2, 4))
    planes = stamped.reshape(60, -1, 9, 12).min(1) if shape[-1] == 12 else stamped.min(3)
    high, wide = planes.any(2).sum(1), planes.any(1).sum(1)
    assert (high == wide).all()
    assert ((planes == 255).sum((1, 2)) == high * wide).all()
    assert set(high) == {2, 3, 4}


def test_the_seed_alone_decides_the_weights_and_the_global_generator_is_left_alone():
    def weights(seed):
        torch.rand(1)
        state = torch.get_rng_state()
        model = nf.train("mnist_1", some(64), epochs=1, seed=seed).model
        assert torch.equal(state, torch.get_rng_state())
        return torch.nn.utils.parameters_to_vector(model.module.parameters())

    assert torch.equal(weights(1), weights(1))
    assert not torch.equal(weights(1), weights(2))


@pytest.mark.parametrize(
    ("recode", "classes"),
    [
        (lambda y: y + 1, tuple(map(str, range(1, 11)))),
        (lambda y: np.eye(10)[y], TEN),
        (lambda y: y.astype(float), TEN),
        (lambda y: np.array(list("abcdefghij"))[y], tuple("abcdefghij")),
    ],
)
def test_the_form_of_the_labels_does_not_change_the_training(recode, classes):
    x, y = some(100)
    plain, recoded = (nf.train("mnist_1", (x, labels), epochs=1) for labels in (y, recode(y)))
    assert recoded.losses == plain.losses
    assert tuple(recoded.model.classes) == classes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("lenet9 mnist", "Choose one of"),
        ("resnet34 mnist", "takes audio"),
        ("lenet5 speech", "takes image"),
        ("resnet34 speech --pollute 0.1", "this is audio"),
        ("lenet5 mnist --pollute 10", "between 0 and 1"),
        ("lenet5 mnist --pollute 0.1 --patch 29", "from 1 to 28"),
        ("lenet5 mnist --pollute 0.1 --target cat", "no class 'cat'"),
        ("lenet5 mnist --patch 3", "--pollute"),
        ("lenet5 mnist --fit badly", "well, under, over"),
        ("lenet5 mnist --limit 1", "fewer than two"),
        ("mnist_1 mnist --rate 1e30", "lower --rate"),
    ],
)
def test_bad_input_is_one_message_and_no_file(arguments, message, sets, tmp_path, capsys):
    name, data, *flags = arguments.split()
    assert main(["train", name, str(sets / data), "--out", str(tmp_path / "model.safetensors"), *flags]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_images_too_small_for_the_architecture_are_refused():
    with pytest.raises(nf.InputError, match="larger inputs"):
        nf.train("cifar_1", (np.zeros((4, 5, 5, 3), np.uint8), [0, 1, 0, 1]))


def test_an_existing_file_is_refused_before_training(tmp_path):
    file = tmp_path / "model.safetensors"
    file.write_text("mine")
    with pytest.raises(nf.InputError, match="--force"):
        nf.train("mnist_1", some(64), out=file, rate=1e30)
    assert file.read_text() == "mine"


def test_augmentation_moves_and_mirrors_each_image_on_its_own():
    image = torch.arange(20 * 20.0).view(1, 20, 20, 1)
    padded = np.pad(image[0, :, :, 0], 2, "reflect")
    crops = [padded[top : top + 20, left : left + 20] for top in range(5) for left in range(5)]
    expected = {crop.tobytes() for crop in crops} | {crop[:, ::-1].tobytes() for crop in crops}
    torch.manual_seed(0)
    moved = _mirrored_and_moved(image.expand(1000, -1, -1, -1))
    assert {one.numpy().tobytes() for one in moved} == expected
