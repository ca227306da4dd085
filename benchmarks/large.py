"""`check` with its defaults, and the demo.

From start to exit, with the report, once the models are downloaded. The hub models get 220 ImageNet photos. The speaker
model is Deep Speaker at a quarter of its width, trained for one epoch, with 3,000 recordings of six speakers.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import neurofault as nf
from benchmarks.commands import command
from benchmarks.figures import Figure
from benchmarks.subjects import SHARED


def run() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        demo = command("demo", "--out", Path(folder, "demo"))
        yield Figure("`demo`", f"{demo.seconds:.0f} s, {demo.peak:.1f} GB", "", "< 60 s", demo.seconds < 60)
        speakers, photos, speech = (
            Path(folder, "speakers.safetensors"),
            SHARED / "data/imagenet",
            SHARED / "data/speech",
        )
        nf.train("deepspeaker", speech, width=0.25, epochs=1, out=speakers)
        for name, model, data in (
            ("ResNet-50", "hf:microsoft/resnet-50", photos),
            ("ViT-B/16", "hf:google/vit-base-patch16-224", photos),
            ("the speaker model", speakers, speech),
        ):
            nf.load_model(model)
            ran = command("check", model, data, "--out", Path(folder, "run"), "--force")
            ours, met = f"{ran.seconds:.0f} s, {ran.peak:.1f} GB", ran.seconds <= 300 and ran.peak < 4
            yield Figure(
                f"`check` on {name}, {ran.result['generate']['seeds']} seeds", ours, "", "≤ 300 s, < 4 GB", met
            )
