"""The papers' figures, from tidy tables."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pandas import DataFrame


def _panels(frame: DataFrame, by: str, hue: str | None) -> tuple[Figure, list[tuple[Axes, DataFrame]]]:
    groups = list(frame.groupby(by, sort=False))
    across = len(groups) if len(groups) <= 4 else 3
    down = -(-len(groups) // across)
    figure = Figure(figsize=(max(4 * across, 6.5), 3 * down + 0.6 * bool(hue)), layout="constrained")
    panels = [figure.add_subplot(down, across, place, title=name) for place, (name, _) in enumerate(groups, 1)]
    return figure, [(axes, group) for axes, (_, group) in zip(panels, groups, strict=True)]


def _coloured(frame: DataFrame, group: DataFrame, hue: str) -> Iterator[tuple[str, str, DataFrame]]:
    """A value of `hue` has the same colour in every panel."""
    order = list(frame[hue].unique())
    for name, own in group.groupby(hue, sort=False):
        yield name, f"C{order.index(name)}", own


def _with_legend(figure: Figure) -> Figure:
    entries = {
        name: handle for axes in figure.axes for handle, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=4, frameon=False)
    return figure


def curves(by: str, x: str, y: str, hue: str, frame: DataFrame) -> Figure:
    figure, panels = _panels(frame, by, hue)
    for axes, group in panels:
        for name, colour, own in _coloured(frame, group, hue):
            axes.plot(own.groupby(x)[y].mean(), marker="o", color=colour, label=name, clip_on=False)
        axes.set(xlabel=x, ylabel=y, ylim=(0, 1.05 * frame[y].max() or 1), xticks=group[x].unique())
    return _with_legend(figure)


def bars(by: str, x: str, y: str, hue: str, frame: DataFrame) -> Figure:
    figure, panels = _panels(frame, by, hue)
    for axes, group in panels:
        ticks, width = list(group[x].unique()), 0.8 / group[hue].nunique()
        for place, (name, colour, own) in enumerate(_coloured(frame, group, hue)):
            centres = np.array([ticks.index(tick) for tick in own[x]]) - 0.4 + (place + 0.5) * width
            axes.bar(centres, own[y], width, color=colour, label=name)
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set_xticks(range(len(ticks)), [str(tick).replace(", ", ",\n") for tick in ticks])
        axes.set(xlabel=x, ylabel=y)
    return _with_legend(figure)


def scatter(frame: DataFrame) -> Figure:
    figure, panels = _panels(frame, "model", "inputs")
    for axes, group in panels:
        for name, colour, own in _coloured(frame, group, "inputs"):
            axes.scatter(own.x, own.y, 14, color=colour, label=name)
        axes.set(xticks=[], yticks=[])
    return _with_legend(figure)


def overlaps(frame: DataFrame) -> Figure:
    figure, panels = _panels(frame, "model", None)
    for axes, group in panels:
        names = list(group.method)
        matrix = group[names].to_numpy(float)
        axes.imshow(matrix, cmap="Blues", vmin=0, vmax=20, aspect="auto")
        for (row, column), value in np.ndenumerate(matrix):
            axes.text(column, row, f"{value:.1f}", ha="center", va="center")
        axes.set_xticks(range(len(names)), names, rotation=30, ha="right")
        axes.set_yticks(range(len(names)), names)
    return figure


def gallery(frame: DataFrame) -> Figure:
    """A row for each network. Images run from 0 to 1, with their channels first or last."""
    groups = list(frame.groupby("network", sort=False))
    across = max(len(group) for _, group in groups)
    figure = Figure(figsize=(1.5 * across + 0.3, 1.8 * len(groups)), layout="constrained")
    for row, (network, group) in zip(figure.subplots(len(groups), across, squeeze=False), groups, strict=True):
        row[0].set_ylabel(network)
        for axes, method, image in zip(row, group.method, group.image, strict=True):
            pixels = np.moveaxis(image, 0, -1) if image.ndim == 3 and len(image) in (1, 3) else image
            axes.imshow(pixels.squeeze().clip(0, 1), cmap="gray", vmin=0, vmax=1)
            axes.set(title=method, xticks=[], yticks=[])
    return figure
