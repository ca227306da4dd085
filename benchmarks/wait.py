"""How long `check` makes its user wait.

A pass is what the user's own script needs for the score once its model is loaded: it reads the rows, and runs them
through the model in plain PyTorch, at the better of two batch sizes. Our times run from the start of the command, less
the import of torch, so they also include importing transformers and loading the model. That start-up, which the script
needs too, is given beside them. The images are 220 ImageNet photos, and the texts the 872 of SST-2's development set.
The planted fault is BGR for the images, and exchanged classes for the texts. Ten times the rows are ten crops of each
photo. Memory is the peak of resident memory, without mapped files. The demo is timed from start to exit.
"""

import compileall
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import psutil
from PIL import Image

import neurofault as nf
from benchmarks.commands import command
from benchmarks.figures import Figure, Table, timed
from benchmarks.subjects import SHARED

PHOTOS = SHARED / "data/imagenet"
BGR = ("--channels", "bgr")
SUBJECTS = {
    "ResNet-18": ("microsoft/resnet-18", PHOTOS, BGR),
    "ResNet-50": ("microsoft/resnet-50", PHOTOS, BGR),
    "ViT-B/16": ("google/vit-base-patch16-224", PHOTOS, BGR),
    "DistilBERT": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        SHARED / "text/sst2_dev.tsv",
        ("--classes", "1,0"),
    ),
}
MOST_PASSES = {"score": 1.5, "finding": 4, "check": 5, "check with the fault": 5}


@dataclass(frozen=True)
class Wait:
    """Seconds until the score, the first finding and the end."""

    score: float
    finding: float | None
    end: float
    peak: float  # GB
    text: str


def python(*words: object) -> str:
    return subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True, text=True).stdout


def bare(name: str, data: Path) -> dict[str, float]:
    return json.loads(python("-m", "benchmarks.bare_pass", name, data))


def waited(name: str, data: Path, *flags: str) -> Wait:
    import_of_torch = min(timed(lambda: python("-c", "import os, torch; os._exit(0)"))[1] for _ in range(2))
    words = [sys.executable, "-m", "neurofault", "check", f"hf:{name}", str(data), *flags]
    seen: dict[str, float] = {}
    peak = 0
    with tempfile.NamedTemporaryFile() as out:
        start = time.perf_counter() + import_of_torch
        process = psutil.Popen(words, stdout=out, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
            for line in Path(out.name).read_text("utf-8").splitlines():
                seen.setdefault(line, time.perf_counter() - start)
            time.sleep(0.05)
        end = time.perf_counter() - start
        text = Path(out.name).read_text("utf-8")
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, words)
    finding = next((seen.get(line, end) for line in text.splitlines() if line.startswith("1. ")), None)
    return Wait(min(seen.values()), finding, end, peak / 1e9, text)


def ten_crops(folder: Path) -> Path:
    """They are far enough apart not to count as copies."""
    table = pd.read_csv(PHOTOS / "labels.csv")
    column = table.columns[0]
    for file in table[column]:
        with Image.open(PHOTOS / file) as photo:
            width, height = photo.size
            for number in range(10):
                left, top = width * (number % 5) // 20, height * (number // 5) // 5
                photo.crop((left, top, left + width * 0.8, top + height * 0.8)).save(folder / f"{number}{file}")
    copies = [table.assign(**{column: str(number) + table[column]}) for number in range(10)]
    pd.concat(copies).to_csv(folder / "labels.csv", index=False)
    return folder


def tenfold(folder: Path, small: Wait) -> Iterator[Figure]:
    name, *_ = SUBJECTS["ResNet-18"]
    data = ten_crops(folder)
    one_pass = bare(name, data)["pass"]
    large = waited(name, data)
    passes = large.end / one_pass
    what = "`check` on ResNet-18 with 2,200 photos"
    yield Figure(what, f"{passes:.1f} passes", f"a pass takes {one_pass:.0f} s", "≤ 2.5", passes <= 2.5)
    yield Figure("its memory", f"{large.peak:.2f} GB", f"{small.peak:.2f} GB with 220")


def run() -> Iterator[Figure | Table]:
    compileall.compile_dir(Path(nf.__file__).parent, quiet=1)  # as an installation does
    rows = [["in passes", "a pass", "the script's start-up", *MOST_PASSES]]
    healthy = {}
    for title, (name, data, fault) in SUBJECTS.items():
        limit = bare(name, data)
        healthy[title] = waited(name, data)
        faulty = waited(name, data, *fault)
        seconds = (limit["start"], healthy[title].score, faulty.finding, healthy[title].end, faulty.end)
        passes = ["not found" if one is None else f"{one / limit['pass']:.1f}" for one in seconds]
        rows.append([title, f"{limit['pass']:.1f} s", *passes])
        print(rows[-1], healthy[title].text, faulty.text, sep="\n", file=sys.stderr)
    yield Table(rows)
    with tempfile.TemporaryDirectory() as folder:
        yield from tenfold(Path(folder), healthy["ResNet-18"])
        demo = command("demo", "--out", Path(folder, "demo"))
        yield Figure("`demo`", f"{demo.seconds:.0f} s, {demo.peak:.1f} GB", "", "≤ 25 s", demo.seconds <= 25)
