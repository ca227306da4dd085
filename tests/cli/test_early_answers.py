"""Answers come as soon as they are known, and files are decoded once."""

import numpy as np
import pytest
import torch
from PIL import Image
from support import digits, small

import neurofault as nf
from neurofault.cli.main import main
from neurofault.io.data.image_files import Images

SKIP = "backdoor,neuron,shortcut"
X, Y = 255 - digits()[0][:200], digits()[1][:200]


def test_the_score_comes_after_one_pass_and_the_findings_before_the_search():
    module, rows, answers = small(), [], []
    module.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    result = nf.check(module, (X, Y), seeds=3, skip=SKIP, on_answer=lambda answer: answers.append((answer, sum(rows))))
    (score, rows_at_score), (finding, rows_at_finding) = answers
    assert (score, (finding,)) == (result.verdict[0], result.findings)
    assert rows_at_score < 1.5 * len(X)
    assert rows_at_finding < sum(rows)


@pytest.mark.parametrize("stopped", [False, True])
def test_each_line_is_printed_once_and_ctrl_c_keeps_what_was_found(tmp_path, monkeypatch, capsys, stopped):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    torch.save(small(), "m.pt")
    np.savez("d.npz", x=X, y=Y)
    if stopped:
        monkeypatch.setattr("neurofault.api.check._search", interrupt)
    assert main(["check", "m.pt", "d.npz", "--trust", "--seeds", "2", "--skip", SKIP]) == (130 if stopped else 0)
    lines = capsys.readouterr().out.splitlines()
    assert "% on 200 inputs" in lines[0]
    assert lines[3] == "   Add: --invert"
    assert len(set(lines)) == len(lines)
    assert (len(lines) == 5) == stopped


def test_a_file_is_decoded_once(tmp_path, monkeypatch):
    for row in range(40):
        (tmp_path / str(Y[row])).mkdir(exist_ok=True)
        Image.fromarray(255 - X[row]).save(tmp_path / f"{Y[row]}/{row}.png")
    decoded, decode = [], Images.decoded
    monkeypatch.setattr(Images, "decoded", lambda images, file: decoded.append(file) or decode(images, file))
    nf.generate(small(), tmp_path, seeds=10)
    assert len(decoded) == len(set(decoded)) == 40
