"""Runs the command line in a process of its own, to take its time and peak memory."""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class Ran:
    result: dict
    seconds: float  # from start to exit
    peak: float  # GB of resident memory, without mapped files


def command(*words: object) -> Ran:
    with tempfile.TemporaryFile() as out:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen([sys.executable, "-m", "neurofault", *map(str, words), "--json"], stdout=out)
        while process.poll() is None:
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
            time.sleep(0.02)
        seconds = time.perf_counter() - start
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, words)
        out.seek(0)
        return Ran(json.load(out), seconds, peak / 1e9)
