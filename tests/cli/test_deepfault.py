import ast
import re
from pathlib import Path

import numpy as np
import pytest
from cli.tool import NET
from support import SHARED, needs_shared

OURS = "-M net.py:Small --weights net.pt -DS digits.npz"
LINES = re.compile(
    r"Suspicous neurons: (\[.*\])\n"
    r"Model: (\S+), Class: (\d), Approach: (\w+), Distance: ([\d.]+), Score: (\[[\d.]+, [\d.]+\])\n"
    r"Input Synthesis Time: 0:00:\d\d\.\d{6}\n"
)


def logged(name="result.log"):
    text = Path(name).read_text()
    assert not LINES.sub("", text)
    return [(ast.literal_eval(found[0]), *found[1:5], ast.literal_eval(found[5])) for found in LINES.findall(text)]


def test_three_lines_are_appended_and_name_the_neurons_that_localize_ranks(nf_run):
    ran = nf_run(f"deepfault {OURS} -A tarantula -C 8 -SN 3 -D 0 -AC relu")
    assert ran.out == Path("result.log").read_text()
    spelled = "--model_name net.py:Small --weights net.pt --dataset digits.npz --approach dstar --selected_class 8"
    assert nf_run(f"deepfault {spelled} --susp_num 2 --step_size 5 --star 2 --logfile_name result.log").code == 0
    first, second = logged()
    assert first[1:5] == ("net.py:Small", "8", "tarantula", "0.0")
    assert first[5][1] == 1
    for (pairs, *_), options in ((first, "tarantula --top 3"), (second, "dstar --star 2 --top 2")):
        ranked = nf_run(f"localize {NET} digits.npz --class 8 --method {options} --json").json["neurons"]
        assert pairs == [(["conv", "fc"].index(neuron["layer"]), neuron["index"]) for neuron in ranked]


def test_random_needs_no_earlier_run_and_each_repeat_draws_other_neurons(nf_run):
    for repeat in (1, 1, 2):
        assert nf_run(f"deepfault {OURS} -C 8 -SN 4 -R {repeat} -LOG mine.log").code == 0
    first, again, other = logged("mine.log")
    assert first == again
    assert first[3] == "random"
    assert first[0] != other[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-M gone -DS digits.npz", "neural_networks/gone.json"),
        (f"{OURS} -A best", "ochiai"),
        (f"{OURS} -SN 0", "-SN"),
        (f"{OURS} -C 12", "0 to 9"),
        (OURS.replace("digits", "zeros"), "no failures"),
    ],
)
def test_bad_input_logs_nothing(options, cause, nf_run):
    with np.load("digits.npz") as saved:
        np.savez("zeros.npz", x=saved["x"][saved["y"] == 0][:3], y=[0] * 3)
    ran = nf_run(f"deepfault {options}")
    assert ran.code == 2
    assert cause in ran.err
    assert not Path("result.log").exists()


@needs_shared
def test_a_bare_name_gives_the_authors_scores_by_place_in_the_keras_layer_list(nf_run):
    name = "mnist_test_model_8_20_leaky_relu"
    Path("neural_networks").symlink_to(SHARED / "models/keras")
    assert nf_run(f"deepfault -M {name} -DS {SHARED / 'data/mnist'} -A tarantula -C 3 -SN 5").code == 0
    with np.load(SHARED / f"golden/{name}.npz") as golden:
        scores = {layer: golden[f"class3/{layer}/tarantula"] for layer in golden["analysed_layer_names"]}
        ours = [scores[golden["layer_names"][place]][index] for place, index in logged()[0][0]]
    assert ours == sorted(np.concatenate(list(scores.values())), reverse=True)[:5]
