"""A run's charts in matplotlib. The page embeds the `plots`, and draws the others as tables, which reflow and sort."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from neurofault.core import Arrays
from neurofault.core.charts import BLUE, INK, LINE, MUTED, RED, bars, canvas, short
from neurofault.core.result import Json
from neurofault.report import media, tables

PALETTE = ("#3556d4", "#e8833a", "#2a9d6f", "#c8372d", "#8a5cd6", "#8c6544", "#e069b0", "#38b0cf", "#a3a623", "#1c2333")
UNNAMED_COLOUR = "#b4bac8"  # for the classes that the palette has no colour left for
CURVE_POINTS = 400
LEAST_TSNE_POINTS = 8


@dataclass(frozen=True)
class _LegendKey:
    name: str
    marker: str
    colour: str


def figures(result: Json, exhibits: Arrays) -> dict[str, Figure]:
    """All charts of a run, by name."""
    charts = {}
    if tables.task_of(exhibits).confuses_classes:
        accuracies = {row.name: row.accuracy for row in tables.classes(exhibits)}
        charts["accuracy"] = bars(result["metric"], accuracies)
        names = exhibits["names"][exhibits["matrix_classes"]].tolist()
        if names:
            charts["confusion"] = _matrix(exhibits["matrix"][:, :-1], names, "the model's answer", "true class")
    ranking = tables.part(result, "ranking")
    if ranking and ranking["neurons"]:
        counts = {layer.name: layer.ranked for layer in tables.layers(ranking, exhibits) if layer.ranked}
        charts["layers"] = bars("suspicious neurons", counts)
    overlap = result.get("overlap")
    if overlap:
        charts["overlap"] = _matrix(np.array(overlap["matrix"]), overlap["methods"], "excitable neurons shared", "")
    repair = result.get("repair")
    if repair:
        charts["repair"] = bars("held-out accuracy", {"before": repair["before"], "after": repair["after"]})
    return charts | plots(result, exhibits)


def plots(result: Json, exhibits: Arrays) -> dict[str, Figure]:
    """The charts that the page embeds as pictures."""
    charts = {}
    if "fit" in exhibits:
        charts["fit"] = _fit(exhibits["fit"], result["settings"]["tolerance"])
    if "reliability" in exhibits and result.get("calibration"):
        charts["reliability"] = _reliability(exhibits["reliability"])
    for finding in result.get("findings", ()):
        if "curves" in finding:
            charts["learning"] = _learning(finding["curves"], result["metric"])
    if result.get("profile"):
        charts["profile"] = _profile(result["profile"], result["layers"])
    suite = tables.part(result, "suite")
    if suite:
        curve = result.get("curve") or {"seeds": suite["seeds"], "distances": exhibits.get("least_distances", ())}
        if len(curve["distances"]):
            charts["curve"] = _curve(np.array(curve["distances"]), curve["seeds"], suite)
        if suite["fitness"]:
            charts["fitness"] = _fitness(suite["fitness"])
    if len(exhibits.get("embedding", ())) >= LEAST_TSNE_POINTS and exhibits["embedding"].any():
        charts["tsne"] = _tsne(exhibits)
    return charts


def embedded(result: Json, exhibits: Arrays) -> dict[str, str]:
    """The plots as data URIs, whatever the user's style. The browser sets the text: it has fonts for all scripts."""
    with matplotlib.style.context(["default", {"svg.fonttype": "none", "svg.hashsalt": "neurofault"}]):
        return {name: media.uri("image/svg+xml", _svg(figure)) for name, figure in plots(result, exhibits).items()}


def _svg(figure: Figure) -> bytes:
    with warnings.catch_warnings(), io.BytesIO() as file:
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(file, format="svg", metadata={"Date": None}, transparent=True)
        return file.getvalue().replace(b"'DejaVu Sans'", b"system-ui, 'DejaVu Sans'")


def _matrix(values: np.ndarray, names: Sequence[str], across: str, down: str) -> Figure:
    figure, axes = canvas(6, 5.4)
    axes.imshow(values, cmap="Blues", vmin=0)
    for (row, column), value in np.ndenumerate(values):
        colour = "white" if value > values.max() / 2 else INK
        text = f"{round(value, 1):g}" if value else ""
        axes.text(column, row, text, ha="center", va="center", size=8, color=colour)
    labels = [short(name, 16) for name in names]
    rotation = 90 if max(map(len, labels)) > 2 else 0
    axes.set_xticks(range(len(names)), labels, parse_math=False, rotation=rotation)
    axes.set_yticks(range(len(names)), labels, parse_math=False)
    axes.set(xlabel=across, ylabel=down)
    return figure


def _learning(curves: Json, metric: str) -> Figure:
    """One line for each run of the training."""
    figure, axes = canvas(6, 3)
    for key, colour, label in (("as_it_is", RED, "as it is"), ("cured", BLUE, "with the fix")):
        for number, curve in enumerate(curves[key]):
            steps, scores = zip(*curve, strict=True)
            axes.plot(steps, scores, ".-", color=colour, alpha=0.75, label=None if number else label)
    axes.set(xlabel="steps of the training", ylabel=f"{metric} on held-out rows", xlim=(0, None), ylim=(0, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(_percent)
    figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=9, labelcolor=MUTED)
    return figure


def _profile(layers: Sequence[Json], blamed: Sequence[Json]) -> Figure:
    """Only the layer that the heading blames is red, and it is named. The table has the other figures."""
    figure, axes = canvas(5.6, 2.8)
    worst = blamed[0]["layer"] if blamed else None
    places = np.arange(1, len(layers) + 1)
    shares = np.array([layer["share"] for layer in layers]).clip(0, 1)
    colours = [RED if layer["layer"] == worst else UNNAMED_COLOUR for layer in layers]
    axes.bar(places, shares, width=max(0.8, len(layers) / 100), color=colours)
    for place, share, layer in zip(places.tolist(), shares, layers, strict=True):
        if layer["layer"] == worst:
            side = "left" if place <= len(layers) / 2 else "right"
            axes.text(place, share + 0.02, short(worst, 40), ha=side, va="bottom", color=RED, parse_math=False)
    axes.set(xlabel="layer, by its number in the table", ylabel="share of the difference", ylim=(0, 1.15))
    axes.set_yticks(np.linspace(0, 1, 5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(_percent)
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
    kept = np.unique(np.linspace(0, len(steps) - 1, CURVE_POINTS).astype(int))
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


def _reliability(bins: np.ndarray) -> Figure:
    """The area of a bin's dot grows with its rows."""
    confidence, accuracy, rows = bins.T
    figure, axes = canvas(5, 3.6)
    axes.plot([0, 1], [0, 1], color=MUTED, linewidth=1, linestyle="--")
    axes.vlines(confidence, confidence, accuracy, color=RED, linewidth=1)
    axes.scatter(confidence, accuracy, 8 + 250 * rows / rows.sum(), BLUE, zorder=3, clip_on=False)
    axes.set(xlabel="confidence", ylabel="accuracy", xlim=(0, 1), ylim=(0, 1))
    return figure


def _fit(pairs: np.ndarray, tolerance: float) -> Figure:
    figure, axes = _ruled()
    target, output = pairs.T
    ends = np.array([target.min(), target.max()])
    axes.fill_between(ends, ends - tolerance, ends + tolerance, color=BLUE, alpha=0.1, linewidth=0)
    error = abs(output - target)
    right = error <= tolerance
    wrong = error > tolerance  # an output that is NaN is in neither set
    axes.plot(target[right], output[right], ".", color=BLUE, markersize=5)
    axes.plot(target[wrong], output[wrong], "x", color=RED, markersize=5)
    axes.set(xlabel="target", ylabel="the model's answer")
    return figure


def _tsne(exhibits: Arrays) -> Figure:
    from sklearn.manifold import TSNE

    # t-SNE starts from two axes, and a layer may have one neuron.
    values = np.pad(exhibits["embedding"], ((0, 0), (0, 1)))
    tsne = TSNE(perplexity=min(20, len(values) / 4), max_iter=400, random_state=0)
    x, y = tsne.fit_transform(values).T
    is_seed = np.arange(len(values)) < exhibits["embedding_seeds"]
    if tables.task_of(exhibits).confuses_classes:
        colours, keys = _colours_by_class(exhibits["embedding_class"], exhibits["names"])
    else:
        colours = np.where(is_seed, BLUE, RED)
        keys = [_LegendKey("seed", "o", BLUE), _LegendKey("failure", "x", RED)]

    figure, axes = canvas()
    axes.scatter(x[is_seed], y[is_seed], 26, colours[is_seed], marker="o", alpha=0.55, linewidths=0)
    axes.scatter(x[~is_seed], y[~is_seed], 22, colours[~is_seed], marker="x", linewidths=1.3)
    axes.set_axis_off()
    _add_legend(figure, keys)
    return figure


def _colours_by_class(labels: np.ndarray, names: np.ndarray) -> tuple[np.ndarray, list[_LegendKey]]:
    """Each point's colour, and the legend. The commonest classes get a colour of their own."""
    classes, counts = np.unique(labels, return_counts=True)
    commonest = classes[np.argsort(-counts, kind="stable")[: len(PALETTE)]]
    colour_of = dict(zip(sorted(commonest.tolist()), PALETTE, strict=False))
    colours = np.array([colour_of.get(label, UNNAMED_COLOUR) for label in labels.tolist()])
    keys = [_LegendKey("seed", "o", MUTED), _LegendKey("failure", "x", MUTED)]
    keys += [_LegendKey(short(str(names[label]), 14), "s", colour) for label, colour in colour_of.items()]
    return colours, keys


def _add_legend(figure: Figure, keys: Sequence[_LegendKey]) -> None:
    handles = [Line2D([], [], marker=key.marker, color=key.colour, linestyle="", markersize=5) for key in keys]
    # matplotlib drops some names when they are given as labels, so the texts are set afterwards.
    legend = figure.legend(handles, ["key"] * len(keys), loc="outside right center", frameon=False, handletextpad=0.2)
    for text, key in zip(legend.get_texts(), keys, strict=True):
        text.set(text=key.name, parse_math=False, color=MUTED, size=9)
