"""DeepSensor, section 6.3: which neurons a method's examples excite, where they lie, and what they look like."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import torch

from neurofault.core import Arrays, Data, Subject, generator_for
from neurofault.core.result import Json
from neurofault.io.data import images
from neurofault.papers.deepsensor import shapley
from neurofault.papers.experiments import searches
from neurofault.papers.experiments.bench import Bench, Loaded
from neurofault.papers.experiments.errors import Unavailable
from neurofault.papers.experiments.specimens import Specimen

TOP = 10  # Section 6.3.1 compares this many of the most excitable neurons.
SEEDS_CLASS = "the seeds' class"
WRONG_CLASS = "the likeliest wrong class"
BENIGN_PER_SEED = 3  # t-SNE gets at most this many inputs of each of those classes for each seed.
MAX_PERPLEXITY = 30


def overlap(specimens: Sequence[Specimen], methods: Sequence[str], bench: Bench, data: str) -> pd.DataFrame:
    """How many of their most excitable neurons two methods' examples from one seed share, with a row for each seed."""
    frames = []
    for loaded in bench.each(specimens, data, "studied"):
        neurons = {method: _most_excitable(bench, loaded, method) for method in methods}
        for method in methods:
            shared = {other: _shared(neurons[method], neurons[other]) for other in methods}
            names = {"model": loaded.specimen.label, "method": method, "seed": np.arange(len(neurons[method]))}
            frames.append(pd.DataFrame(names | shared))
    return pd.concat(frames, ignore_index=True)


def _shared(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    matches = first[:, :, None] == second[:, None]  # (seeds, TOP, TOP)
    return matches.sum((1, 2))


def _most_excitable(bench: Bench, loaded: Loaded, method: str) -> np.ndarray:
    """The neurons with the highest Shapley values, (seeds, TOP)."""
    examples = searches.examples(bench, loaded, method, loaded.size.studied)
    perturbed = Data(examples["final"], examples["y"])

    def work() -> Json:
        with bench.attach_as_command(loaded.model, Data(examples["x"], examples["y"])) as subject:
            values = _shapley_values(subject, perturbed)
        return {"top": np.argsort(-values, axis=1, kind="stable")[:, :TOP]}

    return bench.cell(loaded, {"work": "excitable", "top": TOP}, work, perturbed)["top"]


def _shapley_values(subject: Subject, perturbed: Data) -> np.ndarray:
    """The values for the change from each of the subject's rows to its perturbed row, (rows, neurons)."""
    network = subject.network
    rows = np.arange(len(subject))
    stored = np.asarray(images.fitted(perturbed, network.model).x[rows])
    network.space.validate(stored, rows)
    x, y = subject.tensors(rows)
    pairs = torch.stack([x, network.decode(stored)], 1)
    streams = [generator_for(subject.seed, row) for row in rows]
    return shapley.estimate(network, pairs, y, "auto", None, streams).values


def embedding(specimens: Sequence[Specimen], methods: Sequence[str], bench: Bench, data: str) -> pd.DataFrame:
    """t-SNE of the last hidden layer, with the `silhouette` in that layer of each example against its class."""
    frames = []
    for loaded in bench.each(specimens, data, "studied"):
        count = loaded.size.studied
        label = int(searches.examples(bench, loaded, methods[0], count)["y"][0])
        examples = {method: searches.examples(bench, loaded, method, count, label=label)["final"] for method in methods}
        all_examples = np.concatenate(list(examples.values()))
        depends_on = Data(all_examples, np.zeros(len(all_examples)))
        work = partial(_t_sne, bench, loaded, examples, label)
        cell = bench.cell(loaded, {"work": "t-sne of seeds", "methods": methods}, work, depends_on)
        frames.append(pd.DataFrame({"model": loaded.specimen.label} | cell))
    return pd.concat(frames, ignore_index=True)


def _t_sne(bench: Bench, loaded: Loaded, examples: Arrays, label: int) -> Json:
    """`examples` has each method's, made from seeds of the class `label`."""
    from sklearn.manifold import TSNE
    from sklearn.metrics import silhouette_samples

    with bench.attach(loaded.model, loaded.test) as subject:
        groups = _embedded_groups(subject, examples, label, BENIGN_PER_SEED * loaded.size.studied)
    if len(groups[SEEDS_CLASS]) < 2:
        raise Unavailable("the test data has too few inputs of one class")
    names = np.concatenate([[name] * len(group) for name, group in groups.items()])
    points = np.concatenate(list(groups.values()))

    perplexity = min(MAX_PERPLEXITY, (len(points) - 1) / 3)
    plane = TSNE(perplexity=perplexity, random_state=bench.seed).fit_transform(points)
    silhouettes = np.full(len(names), np.nan)
    for method in examples:
        is_compared = np.isin(names, (method, SEEDS_CLASS))
        compared = names[is_compared]
        silhouettes[names == method] = silhouette_samples(points[is_compared], compared)[compared == method]
    seeds = np.concatenate([np.arange(len(group)) for group in groups.values()]) % len(examples["deepsensor"])
    return {"inputs": names, "seed": seeds, "x": plane[:, 0], "y": plane[:, 1], "silhouette": silhouettes}


def _embedded_groups(subject: Subject, examples: Arrays, label: int, most_benign: int) -> Arrays:
    """The last hidden layer for benign inputs of two classes, and for each method's examples."""
    network = subject.network
    logits = network.logits(network.decode(examples["deepsensor"]))
    votes = logits.softmax(1).sum(0).cpu().numpy()
    votes[label] = -1

    benign = {}
    for name, benign_label in ((SEEDS_CLASS, label), (WRONG_CLASS, int(votes.argmax()))):
        rows = np.flatnonzero(subject.y == benign_label)[:most_benign]
        benign[name] = subject.batch(rows).stored
    groups = benign | examples
    return {name: network.embedding(network.decode(x)).cpu().numpy() for name, x in groups.items() if len(x)}


def gallery(specimens: Sequence[Specimen], methods: Sequence[str], bench: Bench, data: str) -> pd.DataFrame:
    """The first seed, and what each method makes of it, as images from 0 to 1."""
    rows = []
    for loaded in bench.each(specimens, data, "studied"):
        examples = {method: searches.examples(bench, loaded, method, loaded.size.studied) for method in methods}
        shown = {"seed": examples[methods[0]]["x"][0]}
        shown |= {method: examples[method]["final"][0] for method in methods}
        for method, image in shown.items():
            white = 1 if image.dtype.kind == "f" else 255
            rows.append({"network": loaded.specimen.label, "method": method, "image": image / white})
    return pd.DataFrame(rows)
