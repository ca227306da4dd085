"""One run as the DeepFault authors' tool makes it: one class, ten drawn seeds, three lines of log."""

import datetime
import time

import numpy as np

from neurofault.base.errors import InputError
from neurofault.base.options import at_least
from neurofault.core import Data, Model
from neurofault.generators import deepfault, driver
from neurofault.generators.judge import Budget
from neurofault.generators.table import DeepFault
from neurofault.reading.attach import attach

SEEDS = 10


def log_lines(
    model: Model,
    data: Data,
    name: str,
    settings: DeepFault,
    label: int,
    distance: float,
    *,
    seed: int,
    repeat: int,
    device: str | None,
) -> list[str]:
    at_least("repeat", repeat, 0)
    at_least("seed", seed, 0)
    with attach(model, data, seed=1000 * seed + repeat, device=device) as subject:
        number, anatomy = subject.class_number(label), subject.network.anatomy
        plan = deepfault.suspicious(subject, settings)
        generator = deepfault.prepared(settings, plan)
        seeds = driver.seeds_for(subject, generator, None, number)
        if not len(seeds):
            raise InputError(
                f"Class {label} has no failures or no passes in this data, so it has no ranking. "
                "Choose another with -C."
            )
        rows, started = np.sort(np.random.default_rng(seed).permutation(seeds)[:SEEDS]), time.perf_counter()
        each = driver.find(subject, generator, Budget(distance=distance), rows).per_seed
        took = datetime.timedelta(seconds=time.perf_counter() - started)
    # A layer is given by its place in Keras's list of layers; in other formats, among the hidden layers.
    keras = vars(model.module).get("keras")
    order = [layer.name for layer in (keras.layers if keras else anatomy.layers)]
    located = map(anatomy.locate, plan[number])
    pairs = [
        (order.index(layer.name) if layer.name in order else anatomy.layers.index(layer), index)
        for layer, index in located
    ]
    score = [round(float(each[key].mean()), 4) for key in ("loss", "correct")]
    return [
        f"Suspicous neurons: {pairs}",  # the original's spelling, which its users' scripts search for
        f"Model: {name}, Class: {label}, Approach: {settings.measure}, Distance: {distance}, Score: {score}",
        f"Input Synthesis Time: {took}",
    ]
