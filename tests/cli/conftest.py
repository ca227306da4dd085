import functools

import pytest
from cli import tool


@pytest.fixture
def nf_run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that has net.py, net.pt and digits.npz."""
    monkeypatch.chdir(tmp_path)
    tool.write_inputs()
    return functools.partial(tool.run, capsys=capsys)
