"""The papers' figures, from tidy tables. `panel`, `x`, `y` and `hue` name columns, and sizes are in inches."""

import math
from collections.abc import Iterator

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pandas import DataFrame

MAX_PANELS_IN_ONE_ROW = 4
PANELS_PER_ROW = 3  # when they need several rows
PANEL_WIDTH = 4
PANEL_HEIGHT = 3
LEAST_WIDTH = 6.5
LEGEND_HEIGHT = 0.6
BAR_GROUP_WIDTH = 0.8  # as a share of the space between two ticks
DARKEST_OVERLAP = 20  # An overlap is at most 10, so a cell stays light enough for its black number.
IMAGE_WIDTH = 1.5
IMAGE_HEIGHT = 1.8
LABEL_WIDTH = 0.3
STANDARD_ERRORS = 1.96


def curves(frame: DataFrame, *, panel: str, x: str, y: str, hue: str) -> Figure:
    figure, panels = _panels(frame, panel, has_legend=True)
    top = 1.05 * frame[y].max() or 1
    for axes, group in panels:
        for name, colour, rows in _coloured(frame, group, hue):
            means = rows.groupby(x)[y].mean()
            axes.plot(means, marker="o", color=colour, label=name, clip_on=False)
        axes.set(xlabel=x, ylabel=y, ylim=(0, top), xticks=group[x].unique())
    _add_legend(figure)
    return figure


def bars(frame: DataFrame, *, panel: str, x: str, y: str, hue: str) -> Figure:
    """A bar is the mean of its rows, and its line is their 95% interval."""
    figure, panels = _panels(frame, panel, has_legend=True)
    for axes, group in panels:
        ticks = list(group[x].unique())
        width = BAR_GROUP_WIDTH / group[hue].nunique()
        for place, (name, colour, rows) in enumerate(_coloured(frame, group, hue)):
            values = rows.groupby(x, sort=False)[y]
            means = values.mean()
            tick_places = np.array([ticks.index(tick) for tick in means.index])
            centres = tick_places - BAR_GROUP_WIDTH / 2 + (place + 0.5) * width
            axes.bar(centres, means, width, yerr=STANDARD_ERRORS * values.sem().fillna(0), color=colour, label=name)
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set_xticks(range(len(ticks)), [str(tick).replace(", ", ",\n") for tick in ticks])
        axes.set(xlabel=x, ylabel=y)
    _add_legend(figure)
    return figure


def scatter(frame: DataFrame) -> Figure:
    figure, panels = _panels(frame, "model", has_legend=True)
    for axes, group in panels:
        for name, colour, rows in _coloured(frame, group, "inputs"):
            axes.scatter(rows.x, rows.y, s=14, color=colour, label=name)
        axes.set(xticks=[], yticks=[])
    _add_legend(figure)
    return figure


def overlaps(frame: DataFrame) -> Figure:
    figure, panels = _panels(frame, "model", has_legend=False)
    for axes, group in panels:
        names = list(group.method)
        matrix = group[names].to_numpy(float)
        axes.imshow(matrix, cmap="Blues", vmin=0, vmax=DARKEST_OVERLAP, aspect="auto")
        for (row, column), value in np.ndenumerate(matrix):
            axes.text(column, row, f"{value:.1f}", ha="center", va="center")
        axes.set_xticks(range(len(names)), names, rotation=30, ha="right")
        axes.set_yticks(range(len(names)), names)
    return figure


def gallery(frame: DataFrame) -> Figure:
    """A row for each network. Images run from 0 to 1, with their channels first or last."""
    groups = list(frame.groupby("network", sort=False))
    columns = max(len(group) for _, group in groups)
    size = (IMAGE_WIDTH * columns + LABEL_WIDTH, IMAGE_HEIGHT * len(groups))
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(len(groups), columns, squeeze=False)
    for row, (network, group) in zip(grid, groups, strict=True):
        row[0].set_ylabel(network)
        for axes, method, image in zip(row, group.method, group.image, strict=True):
            has_channels_first = image.ndim == 3 and len(image) in (1, 3)
            pixels = np.moveaxis(image, 0, -1) if has_channels_first else image
            axes.imshow(pixels.squeeze().clip(0, 1), cmap="gray", vmin=0, vmax=1)
            axes.set(title=method, xticks=[], yticks=[])
    return figure


def _panels(frame: DataFrame, panel: str, has_legend: bool) -> tuple[Figure, list[tuple[Axes, DataFrame]]]:
    """An empty figure, and its axes and the rows to draw for each value in the column `panel`."""
    groups = list(frame.groupby(panel, sort=False))
    columns = len(groups) if len(groups) <= MAX_PANELS_IN_ONE_ROW else PANELS_PER_ROW
    rows = math.ceil(len(groups) / columns)
    width = max(PANEL_WIDTH * columns, LEAST_WIDTH)
    height = PANEL_HEIGHT * rows + (LEGEND_HEIGHT if has_legend else 0)
    figure = Figure(figsize=(width, height), layout="constrained")
    panels = []
    for place, (name, group) in enumerate(groups, 1):
        panels.append((figure.add_subplot(rows, columns, place, title=name), group))
    return figure, panels


def _coloured(frame: DataFrame, group: DataFrame, hue: str) -> Iterator[tuple[str, str, DataFrame]]:
    """Yields each value of `hue` in the group, its colour and its rows. A value has one colour in the whole frame."""
    order = list(frame[hue].unique())
    for name, rows in group.groupby(hue, sort=False):
        yield name, f"C{order.index(name)}", rows


def _add_legend(figure: Figure) -> None:
    """One legend for all panels, with each name once."""
    entries: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, names = axes.get_legend_handles_labels()
        entries.update(zip(names, handles, strict=True))
    figure.legend(list(entries.values()), list(entries), loc="outside lower center", ncols=3, frameon=False)
