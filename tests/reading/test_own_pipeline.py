"""The user's module and data, as their own code has them."""

import copy
import functools
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import digits, fitted, small, unseen
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

import neurofault as nf

MEAN = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
STD = torch.tensor([0.229, 0.224, 0.225])[:, None, None]


def normalize(x, mean=MEAN, std=STD):
    return (x - mean) / std


def accuracy(module, x, y):
    with torch.no_grad():
        return (module(x).argmax(1) == y).double().mean().item()


@functools.cache
def coloured():
    """A classifier of 8-bit pictures by their colour and brightness, and some that it has not seen."""
    torch.manual_seed(0)
    y = torch.arange(1300) % 4
    colours = torch.tensor([[0.7, 0.5, 0.3], [0.3, 0.5, 0.7], [0.3, 0.3, 0.3], [0.45, 0.45, 0.45]])
    x = colours[y, :, None, None] + 0.25 * torch.randn(1300, 3, 8, 8)
    x = (x.clamp(0, 1) * 255).round() / 255
    module = nn.Sequential(nn.Conv2d(3, 6, 3), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 4))
    return fitted(module, normalize(x[300:]), y[300:]), x[:300], y[:300]


def loader(x, y):
    return DataLoader(TensorDataset(x, y), 32)


# Normalised images.


@pytest.mark.parametrize(("mean", "std"), [(MEAN, STD), (MEAN - 0.1, STD + 0.03)])
@pytest.mark.parametrize("channels_last", [False, True])
def test_a_search_in_normalised_images_keeps_to_a_distance_in_pixels(mean, std, channels_last):
    module, x, y = coloured()
    stored = normalize(x, mean, std)
    suite = nf.generate(module, (stored.movedim(1, 3) if channels_last else stored, y), distance=0.1, seeds=30)
    assert suite.accuracy == pytest.approx(accuracy(module, stored, y))
    failures = torch.tensor(suite.x).movedim(3, 1) if channels_last else torch.tensor(suite.x)
    pixels = failures * std + mean
    distances = (pixels - x[suite.source]).abs().amax((1, 2, 3))
    assert suite.distance == pytest.approx(distances.numpy(), abs=1e-5)
    assert 0 < distances.max() <= 0.1 + 1e-5
    assert -1e-5 <= pixels.min() <= pixels.max() <= 1 + 1e-5
    assert accuracy(module, failures, torch.tensor(suite.y)) == 0


def test_normalised_images_give_what_their_pixels_give():
    module, x, y = coloured()
    plain = nf.Model(module, mean=MEAN.flatten().tolist(), std=STD.flatten().tolist())
    of_pixels = nf.check(plain, (x, y), seeds=20, distance=0.1, skip="backdoor", out="pixels")
    of_loader = nf.check(module, loader(normalize(x), y), seeds=20, distance=0.1, skip="backdoor", out="loader")
    assert of_loader.generate.broken == of_pixels.generate.broken > 0
    pictures = [np.load(f"{run}/exhibits.npz") for run in ("pixels", "loader")]
    keys = [key for key in pictures[0] if "picture" in key]
    assert keys
    assert all(np.array_equal(pictures[0][key], pictures[1][key]) for key in keys)
    assert len(nf.replay(module, "loader").failing) == of_loader.generate.failures


@pytest.mark.parametrize(
    ("pipeline", "advice"),
    [
        (lambda x: normalize(x.flip(1)), "reverse the colours before you normalise"),
        (lambda x: normalize(normalize(x)), "std=[0.229, 0.224, 0.225]) once, and not twice"),
        (lambda x: x, "follow ToTensor() with Normalize(mean=[0.485, 0.456, 0.406]"),
    ],
)
def test_a_fault_inside_the_pipeline_is_found_and_its_pasted_cure_works(pipeline, advice):
    module, x, y = coloured()
    data = loader(pipeline(x), y)
    result = nf.diagnose(nf.Model(module, classes=list("abcd")), data, cause="preprocessing", skip="class-order")
    (finding,) = result.findings
    assert advice in str(result)
    assert f"Run: {finding.step.call}" in str(result)
    assert "classes=['a', 'b', 'c', 'd']" in finding.step.call
    cured = eval(finding.step.call.replace("check", "inspect"), {"nf": nf, "module": module, "data": data})
    assert cured.score == pytest.approx(accuracy(module, normalize(x), y), abs=0.01)


def test_images_that_were_resized_after_to_tensor_are_known_by_their_range():
    module, x, y = coloured()
    resized = nn.functional.interpolate(x, 24, mode="bilinear")
    assert "Normalize(mean=[0.485, 0.456, 0.406]" in str(nf.inspect(module, (normalize(resized), y)))


def test_a_note_says_what_it_costs_if_the_pixels_cannot_be_worked_out():
    module, x, y = coloured()
    each_by_itself = normalize(x, x.mean((1, 2, 3), keepdim=True), x.std((1, 2, 3), keepdim=True))
    assert any("could not work out" in note for note in nf.inspect(module, (each_by_itself, y)).notes)


# Files, and Datasets that differ from what the user expects.


def folder_of_digits(sideways):
    x, y = digits()
    exif = Image.Exif()
    exif[274] = 6 if sideways else 1
    for row in range(60):
        Path(f"val/{y[row]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.rot90(x[row], sideways)).save(f"val/{y[row]}/{row}.png", exif=exif)
    return torch.tensor(x[:60, None]) / 255, torch.tensor(y[:60])


def to_grey_tensor(image):
    return torch.tensor(np.array(image.convert("L")))[None] / 255


def test_a_folder_goes_through_the_users_own_transform():
    x, y = folder_of_digits(sideways=False)
    data = nf.load_data("val", transform=lambda image: to_grey_tensor(image).flip(2))
    result = nf.inspect(small(), data)
    assert result.score == pytest.approx(accuracy(small(), x.flip(3), y))
    assert len(data.paths) == 60
    with pytest.raises(nf.InputError, match=r"The transform failed on val.*png with AttributeError"):
        nf.load_data("val", transform=lambda image: image.shape)


@pytest.mark.parametrize("transform", [None, to_grey_tensor])
def test_photos_with_an_exif_rotation_get_both_scores(transform):
    x, y = folder_of_digits(sideways=True)
    (note,) = [note for note in nf.inspect(small(), nf.load_data("val", transform=transform)).notes if "EXIF" in note]
    assert f"gives {accuracy(small(), x, y):.1%}" in note
    assert f"it is {accuracy(small(), x.rot90(1, (2, 3)), y):.1%}" in note


class Flipping(Dataset):
    def __init__(self, share):
        self.share = share

    def __len__(self):
        return 100

    def __getitem__(self, row):
        image = torch.tensor(digits()[0][row, None]) / 255
        return image.flip(1) if torch.rand(()) < self.share else image, digits()[1][row]


def test_a_dataset_with_random_items_gets_the_scores_of_two_readings():
    result = nf.inspect(small(), DataLoader(Flipping(0.5), 16, shuffle=True))
    (note,) = result.notes
    torch.manual_seed(1)
    x, y = next(iter(DataLoader(Flipping(0.5), 100)))
    assert f"gives {result.score:.1%} accuracy, and a second gives {accuracy(small(), x, y):.1%}" in note
    assert not nf.inspect(small(), Flipping(0)).notes


# Calling the module.


def test_a_module_in_training_mode_gets_both_scores_and_stays_as_it_came():
    x, y = torch.tensor(unseen(64).x[:, None]) / 255, torch.tensor(unseen(64).y)
    module = nn.Sequential(nn.BatchNorm2d(1), small(), nn.BatchNorm1d(10, affine=False)).train()
    module[2].running_mean += torch.arange(10.0)
    before = copy.deepcopy(module.state_dict())
    own = np.mean([accuracy(copy.deepcopy(module), x[rows], y[rows]) for rows in torch.arange(64).split(32)])
    (note,) = nf.inspect(module, (x, y)).notes
    assert f"gives {accuracy(copy.deepcopy(module).eval(), x, y):.1%}" in note
    assert f"it is {own:.1%}" in note
    assert module.training
    assert all(torch.equal(value, before[key]) for key, value in module.state_dict().items())


def test_the_modules_own_eval_is_called_and_undone():
    class Merging(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = small()
            self.net.out.bias.data[0] += 50

        def train(self, mode=True):
            if not mode and not hasattr(self, "merged"):
                self.net.out.bias.data[0] -= 50
                self.merged = True
            return super().train(mode)

        def forward(self, x):
            return self.net(x)

    module = Merging()
    assert nf.inspect(module, unseen(100)).score == nf.inspect(small(), unseen(100)).score
    assert (module.training, hasattr(module, "merged")) == (True, False)
    assert torch.equal(module.net.out.bias, Merging().net.out.bias)


def test_no_batch_of_one_row_is_made_unless_it_is_asked_for():
    sizes = set()
    module = small()
    module.register_forward_pre_hook(lambda _, inputs: sizes.add(len(inputs[0])))
    nf.check(module, unseen(129), seeds=9, batch_size=32, skip="backdoor,neuron")
    assert 1 not in sizes
    nf.inspect(module, unseen(5), batch_size=1)
    assert 1 in sizes


class Tabular(nn.Module):
    def __init__(self, codes, numbers):
        super().__init__()
        self.table, self.out = nn.Embedding(5, 2), nn.Linear(2 * codes + numbers, 2)

    def forward(self, x_cat, x_cont):
        return self.out(torch.cat([self.table(x_cat).flatten(1), x_cont], 1))


@pytest.mark.parametrize(("codes", "numbers"), [(6, 2), (1, 5), (3, 3), (4, 0), (0, 4)])
def test_codes_and_numbers_in_any_mix(codes, numbers):
    module = Tabular(codes, numbers).eval()
    inputs = {"x_cat": torch.randint(5, (80, codes)), "x_cont": 3 * torch.randn(80, numbers)}
    suite = nf.generate(module, nf.Data(inputs, module(**inputs).argmax(1)), distance=0.2)
    assert suite.accuracy == 1
    assert (suite.failures > 0) == (numbers > 0)
    if numbers:
        assert np.array_equal(suite.to_data().inputs["x_cat"], inputs["x_cat"][suite.source])


def test_the_reliability_diagram_has_the_bins_of_scikit_learn():
    from sklearn.calibration import calibration_curve

    nf.diagnose(small(), unseen(300), cause="output", out="run")
    with torch.no_grad():
        confidence, answers = small()(torch.tensor(unseen(300).x[:, None]) / 255).softmax(1).max(1)
    right, sure = calibration_curve(answers.numpy() == unseen(300).y, confidence.numpy(), n_bins=15)
    assert np.load("run/exhibits.npz")["reliability"][:, :2] == pytest.approx(np.c_[sure, right], abs=1e-5)
    assert "A reliability diagram" in Path("run/report.html").read_text()
