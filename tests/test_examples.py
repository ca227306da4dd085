"""The docstrings of the public functions: each names its arguments, and has an example that is run here."""

import inspect
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import digits

import neurofault as nf

FUNCTIONS = [name for name in nf.__all__ if inspect.isfunction(getattr(nf, name))]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_argument_is_described(name):
    function = getattr(nf, name)
    section = inspect.getdoc(function).partition("Args:\n")[2].partition("\n\n")[0]
    assert re.findall(r"^    \**(\w+): \S", section, re.M) == list(inspect.signature(function).parameters)


@pytest.mark.parametrize("name", sorted(set(FUNCTIONS) - {"demo"}))  # that of the demo makes the folder
def test_the_example_gives_what_it_shows(name, demo_folder, run_example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo_folder, "demo")
    Path("data/mnist").mkdir(parents=True)
    for split, rows in (("train", slice(1000)), ("test", slice(1000, 1300))):
        np.savez(f"data/mnist/{split}.npz", x=digits()[0][rows], y=digits()[1][rows])
    run_example(name)
