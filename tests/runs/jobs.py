"""A job of several shards, for the tests of resuming and of clusters."""

import os
from pathlib import Path

import numpy as np
from cli import tool

# The model's file takes its class from a neighbour, and lets a test act at a chosen pass of a chosen process.
# Only full batches count, so the small passes on loading do not move that moment.
SOURCE = """
import os, signal
from helper import prepare
from net import Small

passes = {}

class Watched(Small):
    def forward(self, x):
        passes[os.getpid()] = passes.get(os.getpid(), 0) + (len(x) == 32)
        if len(x) == 32 and passes[os.getpid()] == int(os.environ.get("DIE_AT", -1)):
            os.kill(os.getpid(), getattr(signal, os.environ.get("DIE_OF", "SIGKILL")))
        return super().forward(prepare(x))
"""
INPUTS = "model/watched.py:Watched digits.npz --weights net.pt"
JOB = f"generate {INPUTS} --method noise --queries 4 --distance 0.6 --seeds 256 --batch-size 32 --json"


def write_inputs():
    tool.write_inputs()
    Path("model").mkdir()
    Path("net.py").rename("model/net.py")
    Path("model/helper.py").write_text("def prepare(x):\n    return x\n")
    Path("model/watched.py").write_text(SOURCE)


def outcome(folder):
    """All of a run but its time."""
    lines = [line for line in Path(folder, "result.json").read_text().splitlines() if '"seconds"' not in line]
    with np.load(Path(folder, "failures.npz")) as saved:
        assert len(saved["x"])
        return lines, {key: saved[key].tobytes() for key in saved}


def environment(**extra):
    return os.environ | {"OMP_NUM_THREADS": "1"} | extra
