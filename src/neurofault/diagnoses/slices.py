"""slice: a group of rows that can be described, and on which the model is clearly worse.

Rules, named groups and clusters compete on one half of the rows. The winner alone is tested on the other half. Its rows
are then set aside, and the search starts again. A group counts only if it is worse than the classes in it explain.
"""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import logit
from scipy.stats import norm, rankdata

from neurofault.core import Columns, Subject
from neurofault.diagnoses import words
from neurofault.diagnoses.case import P_VALUE, Case, Examples, Proof
from neurofault.diagnoses.rules import SMALLEST, Binned, Mistakes, Rule
from neurofault.diagnoses.traits import WORDS
from neurofault.formats.data import images
from neurofault.reading.several import unpacked

MOST = 3
IS = "\0"
LEAST_ODDS, LEAST_GAP = 2.0, 0.1  # of a mistake, inside against outside. Healthy models have milder slices than this.
LEAST_SURPRISE = 4  # on the half that chooses. A group with less is not worth one of the tests.
CHOOSING, FITTED, COLUMNS, AXES = 10_000, 3000, 256, 12  # the most rows, rows, columns and axes that are worked on


@dataclass(frozen=True)
class Group:
    inside: np.ndarray  # for every row
    description: str


def _cells(x: np.ndarray, columns: Columns | None) -> Iterator[tuple[str, np.ndarray]]:
    """A table as numbers. Each common category, and being missing, is a column of 0 and 1 with IS in its name."""
    for place, values in enumerate(x.T.astype(float)):
        name, missing = str(place if columns is None else columns.names[place]), np.isnan(values)
        own, name = columns.categories.get(name) if columns else None, f"column {name}" if name.isdecimal() else name
        if missing.mean() >= SMALLEST:
            yield f"{name}{IS}missing", missing
        if own:
            common = np.flatnonzero(np.bincount(values[~missing].astype(int)) >= SMALLEST * len(x))
            yield from ((f"{name}{IS}{own[code]}", values == code) for code in common)
        elif not missing.all():
            yield name, np.where(missing, np.nanmedian(values), values)


def _columns(case: Case) -> dict[str, np.ndarray]:
    """What rules can be made of."""
    subject, found = case.subject, dict(case.survey.traits)
    space, columns, data, cells = subject.network.space.main, subject.data.origin.columns, unpacked(subject.data), {}
    if space.kind == "table" or (space.kind == "array" and len(space.shape) == 1 and space.shape[0] <= COLUMNS):
        found, cells = {}, dict(_cells(np.asarray(data.x[subject.index]).reshape(len(subject), -1), columns))
    for part in getattr(subject.network.space, "parts", ())[1:]:
        values = np.asarray(data.origin.inputs[part.name])[subject.index].reshape(len(subject), -1).T[:COLUMNS]
        cells |= {part.name + f"[{n}]" * (len(values) > 1): one for n, one in enumerate(values)}
    if cells:
        stored, names = np.stack(list(cells.values()), 1).astype(float), list(cells)
        wrong = ~subject.evaluation.passed[rows := case.choose[:CHOOSING]]
        telling = abs((wrong - wrong.mean()) @ stored[rows]) / (stored[rows].std(0) + 1e-12)
        found |= {names[n]: stored[:, n] for n in np.sort(np.argsort(-telling)[:COLUMNS])}
    if isinstance(subject.data.x, images.Images):
        width, height = np.array([images.stored_size(subject.data.x.files[row]) for row in subject.index]).T
        found |= {"shorter side": np.minimum(width, height), "width over height": width / height}
    return found


def _words(rule: Rule, binned: Binned, names: list[str], noun: str) -> str:
    parts, kinds = [], []
    for column, span in rule.items():
        (low, high), name = binned.limits(column, *span), names[column]
        values = np.unique(binned.values[binned.inside({column: span}), column])
        limit = f"from {low:.12g} to below {high:.12g}"
        limit = f"below {high:.12g}" if np.isinf(low) else f"at least {low:.12g}" if np.isinf(high) else limit
        said = name.replace(IS, " is " if values[0] else " is not ")
        parts.append(said if IS in name else f"{name} is {f'{values[0]:.12g}' if len(values) == 1 else limit}")
        kinds += [WORDS[name][int(np.isinf(high))]] if noun != "rows" and name in WORDS and np.isinf(high - low) else []
    return " ".join([*filter(None, [", ".join(dict.fromkeys(kinds))]), noun, "where", " and ".join(parts)])


def _named(subject: Subject, noun: str) -> Iterator[Group]:
    """The user's groups, and files that share a folder or a word of their names."""
    for column, values in subject.data.origin.groups.items():
        names, member, counts = np.unique(values[subject.index], return_inverse=True, return_counts=True)
        for number in np.flatnonzero(counts >= SMALLEST * len(subject)):
            yield Group(member == number, f"{noun} where {column} is {names[number]}")
    sharing, files = defaultdict(list), getattr(subject.data.x, "files", ())
    for row, place in enumerate(subject.index if files else ()):
        for folder in dict.fromkeys(files[place].parts[:-1]):
            sharing[f"in a folder named {folder}"].append(row)
        for word in dict.fromkeys(re.findall(r"[^\W\d_]{2,}", files[place].name)):
            sharing[f"with {word} in their file name"].append(row)
    for word, own in words.rows_by_word(subject).items() if subject.network.space.kind == "text" else ():
        sharing[f"with the word {word!r}"] = own.tolist()
    for phrase, rows in sharing.items():
        if len(rows) >= SMALLEST * len(subject):
            yield Group(np.bincount(rows, minlength=len(subject)) > 0, f"{noun} {phrase}")


def _view(values: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Standardised, along the main axes."""
    values = (values - values[fitted].mean(0)) / (values[fitted].std(0) + 1e-9)
    _, lengths, axes = np.linalg.svd(values[fitted], full_matrices=False)
    return (values @ axes[:AXES].T / (lengths[0] / len(fitted) ** 0.5 + 1e-9)).astype(float)


def _clusters(view: np.ndarray, fitted: np.ndarray, seed: int, start: np.ndarray | None = None) -> list[np.ndarray]:
    """The parts of a Gaussian mixture. With a `start`, those rows grow or shrink to the natural group nearest them."""
    from sklearn.mixture import GaussianMixture

    mixture = GaussianMixture(8, reg_covar=1e-4, max_iter=25, random_state=seed, init_params="k-means++")
    if start is not None:
        # The other rows are no one Gaussian, and would pull the group out of shape if they were given only one.
        rest = view[fitted][~start[fitted]]
        parts = [view[fitted][start[fitted]], *np.array_split(rest[np.argsort(rest[:, 0])], 3)]
        if min(map(len, parts)) <= view.shape[1]:
            return []
        spreads = [np.atleast_2d(np.cov(part.T)) + 1e-4 * np.eye(view.shape[1]) for part in parts]
        mixture.set_params(
            n_components=len(parts), init_params="random_from_data", max_iter=15,
            weights_init=np.array(list(map(len, parts))) / len(fitted), means_init=[part.mean(0) for part in parts],
            precisions_init=[np.linalg.pinv(spread, hermitian=True) for spread in spreads],
        )  # fmt: skip
    with warnings.catch_warnings(action="ignore"):  # it need not converge to be useful
        member = mixture.fit(view[fitted]).predict(view)
    return [member == part for part in range(mixture.n_components if start is None else 1)]


def _contrast(name: str, inside: np.ndarray, outside: np.ndarray) -> str:
    if IS in name:
        return f"{name.replace(IS, ' is ')} in {inside.mean():.0%} against {outside.mean():.0%} elsewhere"
    return f"{name} about {np.median(inside):.3g} against {np.median(outside):.3g} elsewhere"


def _described(inside: np.ndarray, columns: dict[str, np.ndarray], noun: str) -> str:
    """By the columns that set the cluster apart the most."""
    ranks = {name: rankdata(values) / len(values) for name, values in columns.items()}
    apart = {name: rank[inside].mean() - rank[~inside].mean() for name, rank in ranks.items()}
    names = [name for name in sorted(apart, key=lambda name: -abs(apart[name]))[:2] if abs(apart[name]) >= 0.3]
    kinds = dict.fromkeys(WORDS[name][int(apart[name] > 0)] for name in names[:1] if noun != "rows" and name in WORDS)
    told = [_contrast(name, columns[name][inside], columns[name][~inside]) for name in names]
    return f"a cluster of {' '.join([*kinds, noun])} " + (
        f"({'; '.join(told)})" if told else "that the model sees as alike"
    )


def _mistakes(subject: Subject, rows: np.ndarray) -> Mistakes:
    """A small class's share of mistakes is drawn toward that of all rows."""
    wrong, label = ~subject.evaluation.passed[rows], subject.evaluation.label[rows]
    shares = (np.bincount(label, wrong) + 2 * wrong.mean()) / (np.bincount(label) + 2)
    return Mistakes(wrong.astype(float), shares[label])


def _confirmed(subject: Subject, group: Group, held: np.ndarray) -> bool:
    """By Cochran, Mantel and Haenszel's test over the classes, and by the size of the difference."""
    mistakes, inside = _mistakes(subject, held), group.inside[held]
    if not inside.any() or inside.all():
        return False
    label = np.unique(subject.evaluation.label[held], return_inverse=True)[1]
    if np.bincount(label).mean() < 10:  # too few rows of each class to compare within it
        label *= 0
    rows, own, wrong = (np.bincount(label, weight) for weight in (None, inside, mistakes.wrong))
    excess = mistakes.wrong[inside].sum() - (own * wrong / rows).sum()
    variance = (own * (rows - own) * wrong * (rows - wrong) / (rows**2 * np.maximum(rows - 1, 1))).sum()
    within, without = ((mistakes.wrong[side].sum() + 0.5) / (side.sum() + 1) for side in (inside, ~inside))
    beyond_classes = excess / inside.sum() / (1 - inside.mean())
    clear = min(within - without, beyond_classes) >= LEAST_GAP and logit(within) - logit(without) >= np.log(LEAST_ODDS)
    return bool(clear and norm.sf((excess - 0.5) / (variance + 1e-9) ** 0.5) < P_VALUE)


def _proof(subject: Subject, group: Group, rows: np.ndarray, held: np.ndarray, later: bool) -> Proof:
    evaluation, inside, own = subject.evaluation, group.inside[held], rows[group.inside[rows]]
    passed = evaluation.passed[held]
    evidence = (
        f"These are {len(own):,} rows, {len(own) / len(subject):.0%} of the data. On {inside.sum():,} of them that "
        f"played no part in finding the group, accuracy is {passed[inside].mean():.1%}, against "
        f"{passed[~inside].mean():.1%} on the other held-out rows{' outside the groups above' * later}."
    )
    advice = "Look at those rows. If they are sound and matter to you, train with more rows like them."
    others = rows[~group.inside[rows]]
    examples = (
        Examples("Rows of the slice", subject.take(subject.spread(own, 10))),
        Examples("Other rows", subject.take(subject.spread(others, 10))),
    )
    details = {"rows": subject.index[own].tolist(), "description": group.description}
    summary = f"The model is clearly worse on {group.description}"
    return Proof("slice", summary, evidence, details=details, advice=advice, examples=examples)


def test(case: Case) -> list[Proof]:
    subject, columns, survey = case.subject, _columns(case), case.survey
    noun = {"image": "images", "audio": "recordings", "text": "texts"}.get(subject.network.space.main.kind, "rows")
    draw, binned = np.random.default_rng(subject.seed), Binned(np.stack(list(columns.values()), 1).astype(float))
    free = np.isin(np.arange(len(subject)), [*case.choose, *case.held])
    choose, fitted = draw.permutation(case.choose)[:CHOOSING], draw.permutation(np.flatnonzero(free))[:FITTED]
    # The last layer is no view: its clusters are the classes and the borders between them, which are always worse.
    views = [binned.values] + [survey.first, survey.middle] * (noun in ("images", "recordings"))
    views = [_view(values, fitted) for values in views]
    named, found = list(_named(subject, noun)), list[Proof]()
    clusters = [one for view in views for one in _clusters(view, fitted, subject.seed)]
    while len(found) < MOST:
        rows, held = choose[free[choose]], case.held[free[case.held]]
        rule, worth = binned.best(rows, mistakes := _mistakes(subject, rows))
        plain = [(mistakes.of(one.inside[rows]) + 2, one) for one in named]  # there are few, so less is chance
        plain += [(worth, Group(binned.inside(rule), _words(rule, binned, list(columns), noun)))] if rule else []
        worth, group = max(plain, key=lambda pair: pair[0], default=(0, None))
        start = max([*clusters, *([group.inside] if group else [])], key=lambda one: mistakes.of(one[rows]))
        if max(worth, mistakes.of(start[rows])) < LEAST_SURPRISE:
            break
        grown = [one for view in views for one in _clusters(view, fitted, subject.seed, start & free)]
        cluster = max([*clusters, *grown], key=lambda one: mistakes.of(one[rows]))
        alike = group and (group.inside & cluster).sum() >= 0.8 * (group.inside | cluster).sum()
        if not group or (mistakes.of(cluster[rows]) > worth and not alike and noun != "texts"):
            group = Group(cluster, _described(cluster, columns, noun))
        if not _confirmed(subject, group, held):
            break
        found.append(_proof(subject, group, np.flatnonzero(free), held, bool(found)))
        free &= ~group.inside
    return found
