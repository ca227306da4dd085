import functools
import sys

import pytest
from cli import tool
from runs import jobs


@pytest.fixture
def nf_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    jobs.write_inputs()
    yield functools.partial(tool.run, capsys=capsys)
    for name in ("net", "helper"):
        sys.modules.pop(name, None)
