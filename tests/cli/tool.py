"""Runs the command line in this process, on files in the current folder."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from support import digits, small

from neurofault.cli.main import main

NET = "net.py:Small --weights net.pt"
SOURCE = """
from torch import nn

class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.fc, self.out = nn.Conv2d(1, 4, 5, 2), nn.Linear(144, 24), nn.Linear(24, 10)

    def forward(self, x):
        x = nn.functional.max_pool2d(self.conv(x).relu(), 2)
        return self.out(self.fc(x.flatten(1)).relu())
"""


def write_inputs(rows=300):
    Path("net.py").write_text(SOURCE)
    torch.save(small().state_dict(), "net.pt")
    np.savez("digits.npz", x=digits()[0][:rows], y=digits()[1][:rows])


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not strict JSON")

        assert self.code != 2, self.err
        return json.loads(self.out, parse_constant=refuse)


def run(line, capsys):
    capsys.readouterr()
    code = main(shlex.split(line))
    return Ran(code, *capsys.readouterr())


def files():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*") if "pycache" not in str(path)}
