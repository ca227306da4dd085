"""The rule, of up to three ranges of columns, whose rows have the most mistakes beyond those expected of them."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import rel_entr

BINS = 48
BEAM = 6  # first conditions that are each extended
SMALLEST, LARGEST, LEAST_ROWS = 0.02, 0.5, 15  # of a slice: shares of the rows, and rows
Rule = dict[int, tuple[int, int]]  # for a column, the first bin inside and the first beyond


@dataclass(frozen=True)
class Mistakes:
    """On some rows: which are `wrong`, and the chance of that which is `expected` from each row's class."""

    wrong: np.ndarray
    expected: np.ndarray

    def surprise(self, rows: np.ndarray, wrong: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """The log likelihood ratio of groups with these sums, or 0 for one that is no worse or of no fit size."""

        def part(rows: np.ndarray, wrong: np.ndarray, expected: np.ndarray) -> np.ndarray:
            expected = np.clip(expected, 1e-9, np.maximum(rows - 1e-9, 1e-9))
            return rel_entr(wrong, expected) + rel_entr(np.maximum(rows - wrong, 0), np.maximum(rows - expected, 1e-9))

        total = len(self.wrong)
        rest = part(total - rows, np.maximum(self.wrong.sum() - wrong, 0), self.expected.sum() - expected)
        fit = (rows >= max(SMALLEST * total, LEAST_ROWS)) & (rows <= LARGEST * total) & (wrong > expected)
        return np.where(fit, part(rows, wrong, expected) + rest, 0)

    def of(self, inside: np.ndarray) -> float:
        return float(self.surprise(inside.sum(), self.wrong[inside].sum(), self.expected[inside].sum()))


@dataclass(frozen=True)
class Binned:
    """Columns (rows, columns), cut at round numbers near their quantiles."""

    values: np.ndarray

    @cached_property
    def edges(self) -> list[np.ndarray]:
        return [_edges(column) for column in self.values.T]

    @cached_property
    def gaps(self) -> np.ndarray:
        """(columns, BINS + 1): a bonus for each limit that runs through a gap in the data, as natural borders do."""
        found = np.zeros((len(self.edges), BINS + 1))
        for own, edges, column in zip(found, self.edges, np.sort(self.values, 0).T, strict=True):
            at, near = np.searchsorted(column, edges), max(len(column) // 200, 2)
            marks = column[(at + near * np.array([[-6], [-1], [1], [6]])).clip(0, len(column) - 1)]
            beside = np.maximum(marks[1] - marks[0], marks[3] - marks[2]) / 2.5
            ratio = np.divide(marks[2] - marks[1], beside, out=np.ones(len(at)), where=beside > 0)
            own[1 : len(edges) + 1] = 3 * np.log(ratio.clip(1.5, 8) / 1.5) * (len(np.unique(column)) > BINS)
        return found

    @cached_property
    def bins(self) -> np.ndarray:
        pairs = zip(self.edges, self.values.T, strict=True)
        return np.stack([np.searchsorted(edges, column, "right").astype(np.uint8) for edges, column in pairs], 1)

    def inside(self, rule: Rule, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        found = np.ones(len(self.bins), bool)[rows]
        for column, (first, stop) in rule.items():
            found &= (self.bins[rows, column] >= first) & (self.bins[rows, column] < stop)
        return found

    def limits(self, column: int, first: int, stop: int) -> tuple[float, float]:
        edges = np.r_[-np.inf, self.edges[column], np.full(BINS + 1, np.inf)]
        return edges[first], edges[stop]

    def best(self, rows: np.ndarray, mistakes: Mistakes) -> tuple[Rule, float]:
        """The rule and its surprise. Each limit costs what chance would gain from choosing it."""
        cost = math.log(len(self.edges)) + 4

        def worth(rule: Rule) -> float:
            limits = sum(np.isfinite(self.limits(column, *span)).sum() for column, span in rule.items())
            bonus = max(self.gaps[column, list(span)].max() for column, span in rule.items())
            return mistakes.of(self.inside(rule, rows)) - cost * (limits - 1) + bonus

        rules = []
        for rule in self._extended({}, rows, mistakes, cost)[:BEAM]:
            for _ in range(2):
                rules.append(rule)
                if not (longer := self._extended(rule, rows, mistakes, cost)):
                    break
                rule = longer[0]
                for column in list(rule):  # each range is chosen again, now that the others are known
                    rest = {other: span for other, span in rule.items() if other != column}
                    rule = max([rule, *self._extended(rest, rows, mistakes, cost)[:1]], key=worth)
            rules.append(rule)
        rule = max(rules, key=worth, default={})
        return rule, worth(rule) if rule else 0

    def _extended(self, rule: Rule, rows: np.ndarray, mistakes: Mistakes, cost: float) -> list[Rule]:
        """The rule with the best range of each other column, the best first."""
        inside, columns = self.inside(rule, rows), len(self.edges)
        cells = (self.bins[rows[inside]] + (BINS + 1) * np.arange(columns) + 1).ravel()
        first, stop = np.triu_indices(BINS + 1, 1)
        sums = []
        for weight in (np.ones(len(rows)), mistakes.wrong, mistakes.expected):
            running = np.bincount(cells, weight[inside].repeat(columns), columns * (BINS + 1))
            running = running.reshape(columns, -1).cumsum(1)
            sums.append(running[:, stop] - running[:, first])
        last = np.array(list(map(len, self.edges)))[:, None]
        surprise = mistakes.surprise(*sums) * (stop <= last + 1) * ((first > 0) | (stop <= last))
        surprise[list(rule)] = 0
        worth = surprise - cost * ((first > 0) & (stop <= last)) + np.maximum(self.gaps[:, first], self.gaps[:, stop])
        worth[surprise <= 0] = -np.inf
        places, order = worth.argmax(1), np.argsort(-worth.max(1), kind="stable")
        return [rule | {c: (first[places[c]], stop[places[c]])} for c in order[:BEAM].tolist() if worth[c].max() > 0]


def _edges(column: np.ndarray) -> np.ndarray:
    distinct = np.unique(column)
    if len(distinct) <= BINS:
        return distinct[1:] if (distinct == distinct.round()).all() else _between(distinct[:-1], distinct[1:])
    marks = np.quantile(column, np.arange(1, 3 * BINS) / (3 * BINS), method="higher")
    # Of three cuts for each bin, the one across the widest gap is kept: a group that lies apart then stays whole.
    below, above = marks[:-2].reshape(-1, 3), marks[1:-1].reshape(-1, 3)
    each, widest = np.arange(len(below)), (above - below).argmax(1)
    below, above = below[each, widest], above[each, widest]
    return np.unique(_between(below[below < above], above[below < above]))


def _between(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Numbers of few digits."""
    step = 10.0 ** np.floor(np.log10((above - below).astype(float) / 2))
    return np.array([float(f"{one:.12g}") for one in np.ceil((below + above) / 2 / step - 0.5) * step])
