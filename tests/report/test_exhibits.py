"""What the report shows is true, for every kind of run, data and task."""

import io
import re
import shutil
from dataclasses import replace
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest
import torch
from sklearn.metrics import confusion_matrix
from support import digits, small
from torch import nn

import neurofault as nf
from neurofault.io.fitting.attach import attach
from neurofault.report import page
from neurofault.report.exhibits.collect import collect

RNG = np.random.default_rng


def dense(size, outputs, hidden=6):
    return nn.Sequential(nn.Flatten(), nn.Linear(size, hidden), nn.Tanh(), nn.Linear(hidden, outputs))


def mostly_right(module, x, every=5, classes=2):
    """The module's own answers, once its outputs are centred on the data, with some of them changed."""
    with torch.no_grad():
        inputs = torch.tensor(x / 255 if x.dtype == np.uint8 else x).float()
        module[-1].bias -= module(inputs).mean(0)
        out = module(inputs)
    y = (out.argmax(1) if out.shape[1] > 1 else (out[:, 0] > 0).long()).numpy()
    y[::every] = (y[::every] + 1) % classes
    return y


def report(folder):
    return (folder / "report.html").read_text(encoding="utf-8")


def sections(folder):
    return re.findall(r'<section id="(\w+)"', report(folder))


@pytest.fixture(scope="module")
def shown(checked):
    return dict(np.load(checked[1] / "exhibits.npz"))


@pytest.fixture(scope="module")
def truth():
    x, y = (values[:300] for values in digits())
    module, values = small(), {}
    module.conv.register_forward_hook(lambda _, __, out: values.update(conv=out.mean((2, 3)).numpy()))
    module.fc.register_forward_hook(lambda _, __, out: values.update(fc=out.numpy()))
    with torch.no_grad():
        predicted = module(torch.tensor(x[:, None] / 255).float()).argmax(1).numpy()
    return SimpleNamespace(x=x, y=y, predicted=predicted, values=values)


def test_the_confusions_are_those_of_scikit_learn(shown, truth):
    matrix = confusion_matrix(truth.y, truth.predicted)
    np.testing.assert_array_equal(shown["matrix"][:, :-1], matrix)
    np.testing.assert_array_equal(shown["class_right"], matrix.diagonal())
    assert shown["confusions"][:, 2].tolist() == sorted(matrix[~np.eye(10, dtype=bool)], reverse=True)[:6]
    rows, pairs = shown["mistake_row"], shown["confusions"][shown["mistake_of"], :2]
    np.testing.assert_array_equal(pairs.T, [truth.y[rows], truth.predicted[rows]])
    np.testing.assert_array_equal(shown["mistake_picture"], truth.x[rows])


def test_exciting_inputs_are_those_that_hooks_find(checked, shown, truth):
    for place, neuron in enumerate(checked[0].localize.neurons[:6]):
        best = np.argsort(-truth.values[neuron.layer][:, neuron.index])[:5]
        assert shown["exciting_row"][shown["exciting_of"] == place].tolist() == best.tolist()
        assert shown["layer_cells"][["conv", "fc"].index(neuron.layer), neuron.index] == neuron.score


def test_the_gallery_shows_real_failures_of_every_broken_seed(checked, shown, truth):
    seeds, failures = shown["seed_picture"], shown["failure_picture"]
    np.testing.assert_array_equal(seeds, truth.x[shown["seed_row"]])
    answers = small()(torch.tensor(failures[:, None] / 255).float()).argmax(1)
    assert shown["failure_answer"].tolist() == [str(answer) for answer in answers.tolist()]
    np.testing.assert_array_equal(np.sign(shown["failure_change"] - 128.0), np.sign(failures - seeds.astype(int)))
    assert set(shown["seed_row"]) == set(checked[0].generate.source)


def test_the_curve_has_the_exact_distances_of_a_linear_model():
    module, x = nn.Linear(6, 2), RNG(0).uniform(0.3, 0.7, (40, 6)).astype(np.float32)
    y = mostly_right(nn.Sequential(module), x, every=40)
    result = nf.check(module, (x, y), distance=0.1)
    with torch.no_grad():
        exact = (module(torch.tensor(x[1:])).diff().abs() / module.weight.diff(dim=0).abs().sum()).numpy().ravel()
    excess = result.to_dict()["curve"]["distances"] - np.sort(exact[exact < 0.1])
    assert 0 < excess.min() <= excess.max() < 0.1 / 2**6 + 1e-4  # six halvings, and the judge's margin


def test_the_report_is_rebuilt_from_the_folder_alone(checked, tmp_path):
    for name in ("result.json", "exhibits.npz"):
        shutil.copy(checked[1] / name, tmp_path)
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):  # a user's own style must not reach the page
        assert nf.rebuild_report(tmp_path).read_bytes() == (checked[1] / "report.html").read_bytes()
    (tmp_path / "exhibits.npz").unlink()
    with pytest.raises(nf.InputError, match=r"has no exhibits\.npz"):
        nf.rebuild_report(tmp_path)


def test_results_give_frames_and_figures(checked):
    result = checked[0]
    assert result.to_frame()["score"].tolist() == [neuron.score for neuron in result.localize.neurons]
    assert [bar.get_width() for bar in result.figure().axes[0].patches] == result.to_frame()["score"].tolist()
    figures = result.figures()
    assert set(figures) == {"accuracy", "confusion", "layers", "reliability", "curve", "tsne"}
    assert sum(bar.get_width() for bar in figures["layers"].axes[0].patches) == 10
    assert figures["curve"].axes[0].lines[0].get_ydata()[-1] == result.generate.broken / result.generate.seeds


class Sums(nn.Module):
    """Takes inputs of any shape."""

    def __init__(self):
        super().__init__()
        self.out = nn.Linear(1, 2)

    def forward(self, x):
        return self.out(x.flatten(1).mean(1, keepdim=True))


@pytest.mark.parametrize(
    ("shape", "dtype", "form", "drawn"),
    [
        ((3, 20, 10), np.float32, "image", (20, 10, 3)),
        ((300, 150, 3), np.uint8, "image", (128, 64, 3)),
        ((12, 12, 1), np.uint8, "image", (12, 12)),
        ((400,), np.uint8, "image", (20, 20)),
        ((400,), np.float32, "line", (96, 128)),
        ((5, 2, 4, 2), np.float32, "grid", (5, 16)),
    ],
)
def test_arrays_are_drawn_by_their_shape(shape, dtype, form, drawn):
    x = (RNG(0).random((2, *shape)) * (255 if dtype == np.uint8 else 1)).astype(dtype)
    with attach(nf.Model(Sums()), nf.Data(x, [0, 1])) as subject:
        thumbnails = subject.modality.thumbnails(subject)
        assert thumbnails.look.form == form
        failures = thumbnails.of_failures(subject, np.arange(2), x[::-1])
    assert failures["picture"].shape == failures["change"].shape == (2, *drawn)


def test_a_tone_keeps_its_pitch_in_picture_and_sound():
    x = 0.5 * np.sin(2 * np.pi * 6000 * np.arange(48_000) / 48_000)[None].astype(np.float32)
    with attach(nf.Model(Sums()), nf.Data(x, [0], sample_rate=48_000)) as subject:
        found = subject.modality.thumbnails(subject).of_rows(x, subject)
    picture, sound = found["picture"][0], found["sound"][0]
    assert picture.mean(1).argmax() == len(picture) * 3 // 4  # a quarter of the way up to 24 kHz
    assert (len(sound), np.abs(np.fft.rfft(sound)).argmax()) == (16_000, 6000)


def test_a_rows_columns_are_listed_by_their_effect_in_a_regression(tmp_path):
    module, x = nn.Linear(5, 1), RNG(0).uniform(0.2, 0.8, (30, 5)).astype(np.float32)
    module.weight.data = torch.tensor([[1.0, -4, 0, 2, 3]])
    y = module(torch.tensor(x)).detach().numpy()
    y[0] += 1
    nf.check(nf.Model(module, tolerance=0.9), (x, y), distance=0.1, seeds=3, out=tmp_path)
    with np.load(tmp_path / "exhibits.npz") as shown:
        assert shown["failure_columns"][:, :4].tolist() == [[1, 4, 3, 0]] * 3
        higher = (shown["failure_values"] > shown["failure_before"])[:, 1]
        assert shown["names"][shown["failure_class"]].tolist() == np.where(higher, "too high", "too low").tolist()
        assert shown["confusions"].tolist() == [[0, 2, 1]]
    assert sections(tmp_path) == ["verdict", "accuracy", "failures", "settings"]
    assert "Answers against targets" in report(tmp_path)


def test_each_kind_of_run_has_the_sections_that_it_has_data_for(tmp_path):
    module, x = dense(5, 1), RNG(0).random((90, 5), np.float32)
    data, usual = (x, mostly_right(module, x)), ["verdict", "accuracy"]
    nf.localize(module, data, method="random", out=tmp_path / "a")
    assert sections(tmp_path / "a") == [*usual, "neurons", "settings"]
    nf.generate(module, data, norm="l2", shrink=True, seeds=3, distance=1, out=tmp_path / "b")
    assert sections(tmp_path / "b") == [*usual, "failures", "settings"]
    assert "Seeds broken against distance" in report(tmp_path / "b")
    nf.compare(module, data, methods="rivals", queries=30, seeds=3, repeats=1, overlap="generators", out=tmp_path / "c")
    assert sections(tmp_path / "c") == ["verdict", "generators", "overlap", "settings"]
    result = nf.check(module, data, generator="deepsensor", seeds=2, repair=True, out=tmp_path / "d")
    assert sections(tmp_path / "d") == [*usual, "neurons", "failures", "overlap", "repair", "settings"]
    assert {"fitness", "overlap", "repair"} < set(result.figures())
    assert np.diagonal(result.to_dict()["overlap"]["matrix"]).tolist() == [6, 6, 6]
    for name in "abcd":
        assert nf.rebuild_report(tmp_path / name, out=tmp_path / f"{name}.html").read_text("utf-8") == report(
            tmp_path / name
        )


@pytest.mark.parametrize(
    ("rows", "flipped", "headline"),
    [
        (1, 0, "No small change was found"),
        (1, 1, "There were no seeds"),
        (19, 1, "The model does no better than"),
        (20, 1, "The labels of 2 classes are in another order"),
    ],
)
def test_runs_with_nothing_to_show_say_so(tmp_path, rows, flipped, headline):
    module, x = dense(5, 2), RNG(0).random((rows, 5), np.float32)
    nf.check(module, (x, module(torch.tensor(x)).argmax(1) ^ flipped), distance=0, out=tmp_path)
    assert f"<h1>{headline}" in report(tmp_path)
    assert not re.search(r"\bnan\b|n/a", re.sub('"data:.*?"', "", report(tmp_path)))


def test_a_thousand_classes_of_photos_stay_under_ten_megabytes(tmp_path):
    x = RNG(0).integers(0, 256, (400, 3, 128, 128), np.uint8)  # noise compresses worst
    module = nn.Sequential(nn.AvgPool2d(32), *dense(48, 1000, 32))
    nf.check(
        module, (x, mostly_right(module, x, classes=1000)), seeds=24, localizer="dstar", skip="backdoor", out=tmp_path
    )
    assert (tmp_path / "report.html").stat().st_size < 10e6
    for sampled in (r"The 200 least accurate of \d+ classes", "16 of 1,000 classes", r"A sample of 24 of the \d+"):
        assert re.search(sampled, report(tmp_path))


def test_a_hundred_thousand_failures_stay_under_ten_megabytes():
    module, x = dense(64, 10), RNG(0).random((2000, 8, 8), np.float32)
    data = nf.Data(x, mostly_right(module, x, classes=10))
    suite = nf.generate(module, data, seeds=200, distance=0.5)
    rows = np.arange(100_000) % suite.failures
    failures = {key: value[rows] for key, value in suite._found.failures.items()}
    many = replace(suite, **failures, _found=replace(suite._found, failures=failures))
    with attach(nf.Model(module), data) as subject:
        shown = collect(subject, None, many._found, {}, None, None)
    shown |= {f"advice_{part}": np.asarray("") for part in ("headline", "purpose", "command", "call")}
    text = page.render(many.to_dict(), shown)
    np.savez(file := io.BytesIO(), **shown)
    assert len(text.encode()) + file.tell() < 1e6
    assert "A sample of 60 of the 100,000 failures" in text


def test_long_recordings_stay_under_ten_megabytes(tmp_path):
    x = RNG(0).uniform(-0.9, 0.9, (150, 64_000)).astype(np.float32)
    first, second = (nn.Sequential(nn.Unflatten(1, (1, -1)), nn.AvgPool1d(2000), *dense(32, 4)) for _ in range(2))
    data = nf.Data(x, mostly_right(first, x, classes=4), sample_rate=16_000)
    mostly_right(second, x)
    quick = {"localizer": "ochiai", "skip": "backdoor,preprocessing"}
    nf.check(second, data, seeds=1, distance=0.02, **quick, out=tmp_path / "a")
    nf.check(first, data, seeds=24, **quick, baseline=tmp_path / "a", out=tmp_path / "b")
    text = report(tmp_path / "b")
    assert text.count("<audio") > 90
    assert len(text.encode()) < 10e6
    assert "its first 1.5 seconds" in text
