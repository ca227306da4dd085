"""A run's charts in matplotlib. The page embeds the `plots`, and draws the others as tables, which reflow and sort."""

import io
import warnings
from collections.abc import Sequence

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from neurofault.base.charts import BLUE, INK, LINE, MUTED, RED, bars, canvas, short
from neurofault.base.result import Json
from neurofault.core import Arrays
from neurofault.report import media, tables

PALETTE = ("#3556d4", "#e8833a", "#2a9d6f", "#c8372d", "#8a5cd6", "#8c6544", "#e069b0", "#38b0cf", "#a3a623", "#1c2333")


def figures(result: Json, exhibits: Arrays) -> dict[str, Figure]:
    found: dict[str, Figure] = {}
    ranking, repair, overlap = tables.part(result, "ranking"), result.get("repair"), result.get("overlap")
    if not exhibits["regression"]:
        found["accuracy"] = bars("accuracy", {row["name"]: row["accuracy"] for row in tables.classes(exhibits)})
        if len(names := exhibits["names"][exhibits["matrix_classes"]].tolist()):
            found["confusion"] = _matrix(exhibits["matrix"][:, :-1], names, "the model's answer", "true class")
    if ranking and ranking["neurons"]:
        counts = {row["name"]: row["ranked"] for row in tables.layers(ranking, exhibits) if row["ranked"]}
        found["layers"] = bars("suspicious neurons", counts)
    if overlap:
        found["overlap"] = _matrix(np.array(overlap["matrix"]), overlap["methods"], "excitable neurons shared", "")
    if repair:
        found["repair"] = bars("held-out accuracy", {when: repair[when] for when in ("before", "after")})
    return found | plots(result, exhibits)


def plots(result: Json, exhibits: Arrays) -> dict[str, Figure]:
    found, suite = {}, tables.part(result, "suite")
    if "fit" in exhibits:
        found["fit"] = _fit(exhibits["fit"], result["settings"]["tolerance"])
    if result.get("profile"):
        found["profile"] = _profile(result["profile"])
    if suite:
        curve = result.get("curve") or {"seeds": suite["seeds"], "distances": exhibits.get("least_distances", ())}
        if len(curve["distances"]):
            found["curve"] = _curve(np.array(curve["distances"]), curve["seeds"], suite)
        if suite["fitness"]:
            found["fitness"] = _fitness(suite["fitness"])
    if len(exhibits.get("embedding", ())) >= 8 and exhibits["embedding"].any():
        found["tsne"] = _tsne(exhibits)
    return found


def embedded(result: Json, exhibits: Arrays) -> dict[str, str]:
    """The plots as data URIs, whatever the user's style. The browser sets the text: it has fonts for all scripts."""
    found = {}
    with matplotlib.style.context(["default", {"svg.fonttype": "none", "svg.hashsalt": "neurofault"}]):
        for name, figure in plots(result, exhibits).items():
            with warnings.catch_warnings(), io.BytesIO() as file:
                warnings.filterwarnings("ignore", "Glyph")
                figure.savefig(file, format="svg", metadata={"Date": None}, transparent=True)
                svg = file.getvalue().replace(b"'DejaVu Sans'", b"system-ui, 'DejaVu Sans'")
            found[name] = media.uri("image/svg+xml", svg)
    return found


def _matrix(values: np.ndarray, names: Sequence[str], across: str, down: str) -> Figure:
    figure, axes = canvas(6, 5.4)
    axes.imshow(values, cmap="Blues", vmin=0)
    for (row, column), value in np.ndenumerate(values):
        colour = "white" if value > values.max() / 2 else INK
        axes.text(column, row, f"{round(value, 1):g}" * bool(value), ha="center", va="center", size=8, color=colour)
    labels = [short(name, 16) for name in names]
    axes.set_xticks(range(len(names)), labels, parse_math=False, rotation=90 * (max(map(len, labels)) > 2))
    axes.set_yticks(range(len(names)), labels, parse_math=False)
    axes.set(xlabel=across, ylabel=down)
    return figure


def _profile(layers: Sequence[Json]) -> Figure:
    (figure, axes), places = canvas(9, 3), np.arange(1, len(layers) + 1)
    shares = np.array([one["share"] for one in layers])
    axes.bar(places, shares.clip(0, 1), color=RED, label="the layer's share of the difference in outputs")
    axes.plot(places, [one["drift"] for one in layers], color=BLUE, label="difference of the values, in plain runs")
    axes.plot(places, [one["error"] for one in layers], ".", color=INK, label="difference from equal inputs")
    axes.set(xlabel="layer, by its number in the table", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(_percent)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9, labelcolor=MUTED)
    return figure


def _percent(share: float, _: float) -> str:
    return f"{100 * share:.3g}%"


def _ruled() -> tuple[Figure, Axes]:
    figure, axes = canvas()
    axes.grid(axis="y", color=LINE)
    return figure, axes


def _curve(distances: np.ndarray, seeds: int, suite: Json) -> Figure:
    figure, axes = _ruled()
    steps, counts = np.unique(distances, return_counts=True)
    kept = np.unique(np.linspace(0, len(steps) - 1, 400).astype(int))
    x = np.array([0, *steps[kept], max(suite["distance"], steps[-1])])
    y = np.array([0, *counts.cumsum()[kept], len(distances)]) / seeds
    axes.step(x, y, where="post", color=RED, linewidth=2)
    axes.fill_between(x, y, step="post", color=RED, alpha=0.08, linewidth=0)
    axes.set(xlim=(0, x[-1] or 1), ylim=(0, min(1.25 * y[-1], 1.02)), xlabel="L2 distance", ylabel="seeds broken")
    axes.yaxis.set_major_formatter(_percent)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    if suite["norm"] != "l2":
        axes.set_xlabel("words changed" if suite["norm"] == "words" else "largest change, as a share of the range")
        axes.xaxis.set_major_formatter(_percent)
    return figure


def _fitness(fitness: Sequence[float]) -> Figure:
    figure, axes = _ruled()
    axes.plot(range(1, len(fitness) + 1), fitness, "o-", color=BLUE, linewidth=2, markersize=3)
    axes.set(xlabel="generation", ylabel="excitable neurons", ylim=(0, 1.2 * max(fitness) or 0.01))
    axes.yaxis.set_major_formatter(_percent)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return figure


def _fit(pairs: np.ndarray, tolerance: float) -> Figure:
    figure, axes = _ruled()
    target, output = pairs.T
    ends = np.array([target.min(), target.max()])
    axes.fill_between(ends, ends - tolerance, ends + tolerance, color=BLUE, alpha=0.1, linewidth=0)
    for rows, colour, marker in (
        (abs(output - target) <= tolerance, BLUE, "."),
        (abs(output - target) > tolerance, RED, "x"),
    ):
        axes.plot(target[rows], output[rows], marker, color=colour, markersize=5)
    axes.set(xlabel="target", ylabel="the model's answer")
    return figure


def _tsne(exhibits: Arrays) -> Figure:
    from sklearn.manifold import TSNE

    values, labels = exhibits["embedding"], exhibits["embedding_class"]
    values = np.pad(values, ((0, 0), (0, 1)))  # t-SNE starts from two axes, and a layer may have one neuron
    x, y = TSNE(perplexity=min(20, len(values) / 4), max_iter=400, random_state=0).fit_transform(values).T
    classes, counts = np.unique(labels, return_counts=True)
    named = np.sort(classes[np.argsort(-counts, kind="stable")[: len(PALETTE)]]).tolist()
    colour = dict(zip(named, PALETTE, strict=False))
    colours = np.array([colour.get(label, "#b4bac8") for label in labels.tolist()])
    seed = np.arange(len(values)) < exhibits["embedding_seeds"]
    keys = [("seed", "o", MUTED), ("failure", "x", MUTED)]
    keys += [(short(str(exhibits["names"][label]), 14), "s", colour[label]) for label in named]
    if exhibits["regression"]:
        colours, keys = np.where(seed, BLUE, RED), [("seed", "o", BLUE), ("failure", "x", RED)]

    figure, axes = canvas()
    axes.scatter(x[seed], y[seed], 26, colours[seed], marker="o", alpha=0.55, linewidths=0)
    axes.scatter(x[~seed], y[~seed], 22, colours[~seed], marker="x", linewidths=1.3)
    axes.set_axis_off()
    handles = [Line2D([], [], marker=marker, color=shade, linestyle="", markersize=5) for _, marker, shade in keys]
    legend = figure.legend(handles, ["key"] * len(keys), loc="outside right center", frameon=False, handletextpad=0.2)
    for text, (name, *_) in zip(legend.get_texts(), keys, strict=True):  # as labels, some names would be dropped
        text.set(text=name, parse_math=False, color=MUTED, size=9)
    return figure
