"""A user's own script that runs a Hugging Face model over photos or texts. It prints its times, for `wait`."""

import csv
import json
import sys
import time
from pathlib import Path

import torch


def of_photos(name: str, folder: Path) -> tuple:
    from PIL import Image
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    module = AutoModelForImageClassification.from_pretrained(name).to(memory_format=torch.channels_last)
    processor = AutoImageProcessor.from_pretrained(name)

    def run(files: list[Path]) -> None:
        pixels = processor([Image.open(file).convert("RGB") for file in files], return_tensors="pt").pixel_values
        module(pixels.contiguous(memory_format=torch.channels_last))

    return run, sorted(folder.glob("*.jpg"))


def of_texts(name: str, file: Path) -> tuple:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    module = AutoModelForSequenceClassification.from_pretrained(name)
    tokenizer = AutoTokenizer.from_pretrained(name)
    lines = csv.DictReader(file.read_text("utf-8").splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
    texts = sorted((line["sentence"] for line in lines), key=len)  # which saves padding
    return lambda batch: module(**tokenizer(batch, padding=True, return_tensors="pt")), texts


@torch.no_grad()
def main(name: str, data: Path) -> None:
    started = time.perf_counter()
    run, rows = of_photos(name, data) if data.is_dir() else of_texts(name, data)
    start = time.perf_counter() - started
    passes = []
    for size in (4, 16):
        started = time.perf_counter()
        for first in range(0, len(rows), size):
            run(rows[first : first + size])
        passes.append(time.perf_counter() - started)
    print(json.dumps({"start": start, "pass": min(passes)}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
