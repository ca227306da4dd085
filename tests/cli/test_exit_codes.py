"""Exit code 1 is the gate's alone."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from cli import tool
from cli.tool import NET

import neurofault as nf
from neurofault.cli import parser
from neurofault.cli.main import main

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits and pipes")


@pytest.mark.parametrize(
    ("work", "words"),
    [
        (lambda: torch.empty(2**58), "Memory ran out"),
        (lambda: torch.empty(2**40, 2**40), "Memory ran out"),
        (lambda: np.empty(2**58), "Memory ran out"),
        (lambda: np.empty((2**40, 2**40)), "Memory ran out"),
        (lambda: sys.exit(0), "called exit(0)"),
    ],
)
def test_a_known_accident_is_one_line(work, words, nf_run, monkeypatch):
    monkeypatch.setattr(nf, "check", lambda *_, **__: work())
    ran = nf_run(f"check {NET} digits.npz")
    assert (ran.code, ran.err.count("\n"), words in ran.err) == (2, 1, True), ran.err


def test_any_other_is_a_bug_of_ours(nf_run, monkeypatch):
    monkeypatch.setattr(nf, "check", lambda *_, **__: 1 / 0)
    ran = nf_run(f"check {NET} digits.npz")
    assert ran.code == 2
    assert all(part in ran.err for part in ("Traceback", "ZeroDivisionError", "a bug in neurofault"))


@posix
@pytest.mark.parametrize("name", ["m.pt", "m.safetensors"])
def test_a_write_that_the_system_stops_gives_the_systems_reason(name, nf_run):
    import resource

    before, limits = tool.files(), resource.getrlimit(resource.RLIMIT_FSIZE)
    line = f"train lenet5 digits.npz --limit 20 --epochs 1 --out {name}"
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        ran = nf_run(line)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (ran.code, ran.err) == (2, f"Error: File too large ({name}). Put that right, and run the command again.\n")
    assert tool.files() == before


@posix
@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe(flags, nf_run, monkeypatch, capsys):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert main(["inspect", *NET.split(), "digits.npz", *flags]) == 2
    assert "pipe that was closed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "mean", "data"),
    [
        ("m.onnx d.npz --mean 0.5 -1 1/4 --std 1 2 3", [0.5, -1, 0.25], "d.npz"),
        ("--mean 0.5 0.4 m.onnx d.npz", [0.5, 0.4], "d.npz"),
        ("m.onnx --mean=0.5, 0.4 d.npz", [0.5, 0.4], "d.npz"),
        ("--mean 0.5 m.onnx d.npz", [0.5], "d.npz"),
        ("m.onnx --mean 0.5 2024", [0.5], "2024"),
        ("m.onnx d.npz --mean 0.5 2024", [0.5, 2024], "d.npz"),
    ],
)
def test_mean_takes_numbers_with_spaces_and_leaves_the_positionals(line, mean, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("2024").mkdir()
    parsed = parser.build().parse_args(["check", *line.split()])
    assert (parsed.model, parsed.data, parsed.mean) == ("m.onnx", data, mean)
