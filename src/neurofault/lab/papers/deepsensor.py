"""DeepSensor's evaluation (section 6): its tables, and the rule by which each claim is judged."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from pandas import DataFrame

from neurofault.lab.papers import figures, published, searches, specimens
from neurofault.lab.papers.bench import Unavailable
from neurofault.lab.papers.experiment import Claim, Experiment, Verdict, listing, of_all
from neurofault.lab.papers.searches import BASELINES, METHODS, TARGET
from neurofault.lab.papers.specimens import DEEP_SPEAKER, LENET_5, RESNET_20, RESNET_50, VGG_16, Specimen

SETTINGS = (
    "The paper states no distance. Here it is 0.3 for MNIST, 8/255 for colour images and 0.002 for speech, as "
    "L-infinity shares of the range. Counts are per 1,000 seeds. Errors are the iterations in which some candidate "
    "fails, which the paper counts; they say nothing of rivals, which stops where it wins, or of noise, which has 100 "
    "tries an iteration. Categories are distinct pairs of seed and wrong class, broken are the seeds with any, and "
    "into target those taken for the polluted class. A factor is DeepSensor's total over the three baselines' mean."
)
IMAGES = ("mnist", "cifar10", "imagenet")
ATTACKS = ("pgd", "jsma", "deepfool")
SHARES = (0.1, 0.2, 0.3)


def _polluted(base: Specimen, *accuracies: float) -> list[Specimen]:
    """After the unpolluted network, which shows how many errors of the target class need no pollution."""
    shares = zip(SHARES, accuracies, strict=True)
    twins = [base.faulty(f"{a:.0%} polluted", kept, pollute=a, target=TARGET.get(base.data)) for a, kept in shares]
    return twins if base.hub else [base, *twins]


def _incomplete(base: Specimen, under: float, over: float) -> list[Specimen]:
    twins = base.faulty("underfitted", under, fit="under"), base.faulty("overfitted", over, fit="over")
    return [*twins] if base.hub else [twins[0], base, twins[1]]


WELL = (specimens.LENET_1, specimens.LENET_4, LENET_5, RESNET_20, VGG_16, specimens.MOBILENET, RESNET_50)
# With the accuracies of Table 2 and section 6.4.
POLLUTED = (
    *_polluted(LENET_5, 0.974, 0.983, 0.972),
    *_polluted(VGG_16, 0.898, 0.889, 0.894),
    *_polluted(RESNET_50, 0.912, 0.907, 0.904),
)
INCOMPLETE = (
    *_incomplete(LENET_5, 0.7932, 0.9991),
    *_incomplete(VGG_16, 0.7603, 0.982),
    *_incomplete(RESNET_50, 0.7932, 0.9874),
)
SPEAKERS, INCOMPLETE_SPEAKERS = (specimens.RESNET_34, DEEP_SPEAKER), _incomplete(DEEP_SPEAKER, 0.7116, 0.7626)
THREE_FAULTS = (LENET_5, POLLUTED[1], INCOMPLETE[2])  # section 6.5.1
ONE_EACH = (LENET_5, VGG_16, RESNET_50)


def _theirs(column: str, models: Sequence[Specimen]) -> DataFrame:
    return DataFrame(
        {"model": one.label, "network": one.name, "fault": one.fault, "method": method, column: count}
        for one in models
        if one.label in published.COUNTS[column]
        for method, count in zip(published.METHODS, published.COUNTS[column][one.label], strict=True)
    )


def _beside(columns: Sequence[str], found: DataFrame) -> DataFrame:
    table = found[["model", "method", "seeds"]].copy()
    for column in columns:
        theirs = {
            model: dict(zip(published.METHODS, row, strict=True)) for model, row in published.COUNTS[column].items()
        }
        table[column] = found[column].round().astype(int)
        table[f"paper's {column}"] = [theirs.get(row.model, {}).get(row.method) for row in found.itertuples()]
    return table.join(found[["queries a seed", "seconds"]])


def _by_method(found: DataFrame, column: str) -> DataFrame:
    return found.pivot_table(column, "model", "method", dropna=False)


def _factor(wide: DataFrame) -> tuple[str, float]:
    ours, theirs = wide.deepsensor.sum(), wide[list(BASELINES)].sum().mean()
    if theirs <= 0:  # no ratio means anything
        return f"{ours / len(wide):.2g} against {theirs / len(wide):.2g}", np.inf if ours > 0 else 0
    return f"x{ours / theirs:.2f}", ours / theirs


def _leads(column: str, found: DataFrame) -> Verdict:
    wide = _by_method(found, column)
    words, holds = of_all(wide.deepsensor > wide[list(BASELINES)].max(axis=1).clip(lower=0), "models")
    return f"first on {words}, {_factor(wide)[0]}", holds


def _reaches(column: str, least: float, found: DataFrame) -> Verdict:
    words, factor = _factor(_by_method(found, column))
    return words, bool(round(factor, 1) >= least)


def _on(rows: str, judge: Callable[[DataFrame], Verdict], found: DataFrame) -> Verdict:
    if not len(chosen := found.query(rows)):
        raise Unavailable("none of its networks was run")
    return judge(chosen)


def _more(text: str, column: str, models: Sequence[Specimen], rows: str = "method != ''") -> list[Claim]:
    """A claim for each data set, with the paper's figure worked out from its table by the same rule as ours."""
    judge = partial(_on, rows, partial(_leads, column))
    return [
        Claim(data, text, judge(_theirs(column, [one for one in models if one.data == data]))[0], judge)
        for data in dict.fromkeys(one.data for one in models)
    ]


def _faults_show(found: DataFrame) -> Verdict:
    wide = found[found.method == "deepsensor"].pivot_table("broken", "network", "fault")
    return of_all(wide.drop(columns="").gt(wide[""], axis=0).stack(), "faulty models")


def _no_worse_than_pgd(found: DataFrame) -> Verdict:
    wide = found.pivot_table("gain", ["model", "metric"], "method")
    words, holds = of_all(wide.deepsensor >= wide.pgd, "attacks and models")
    return (
        f"{words}; a mean fall of {100 * wide.deepsensor.mean():.0f} against {100 * wide.pgd.mean():.0f} points",
        holds,
    )


def _over_seventy(found: DataFrame) -> Verdict:
    gains = found[found.method == "deepsensor"].gain
    return f"{100 * gains.min():.0f} to {100 * gains.max():.0f} points", bool(gains.min() > 0.7)


def _accuracy_kept(found: DataFrame) -> Verdict:
    own = found[found.method == "deepsensor"]
    loss = (own["accuracy before"] - own["accuracy after"]).max()
    return f"{100 * loss:.1f} points lost", bool(loss <= 0.01)


def _covers(overlap: DataFrame) -> Verdict:
    shared = overlap[overlap.method == "deepsensor"][list(ATTACKS)].mean()
    return listing(shared, ".1f"), bool(shared.min() >= 8)


def _attacks_scatter(overlap: DataFrame) -> Verdict:
    means = overlap.groupby("method")[list(ATTACKS)].mean()
    among = np.mean([means.loc[first, second] for first in ATTACKS for second in ATTACKS if first != second])
    ours = means.loc["deepsensor"].mean()
    return f"{among:.1f} against {ours:.1f}", bool(among < ours)


def _silhouettes(points: DataFrame) -> DataFrame:
    return points.dropna().groupby(["model", "inputs"], sort=False).silhouette.first().reset_index()


def _further_apart(points: DataFrame) -> Verdict:
    wide = points.pivot_table("silhouette", "model", "inputs")
    words = f"silhouette {wide.deepsensor.mean():.2f} against {wide.deephunter.mean():.2f}"
    return words, bool((wide.deepsensor > wide.deephunter).all())


def _rises(option: str, upto: float, found: DataFrame) -> Verdict:
    means = found.groupby(option).broken.mean()
    rising = means[means.index <= upto]
    return "; ".join(f"{count:.0f} at {value:g}" for value, count in means.items()), bool(
        rising.is_monotonic_increasing and rising.iloc[-1] > rising.iloc[0]
    )


def _random_start(found: DataFrame) -> Verdict:
    wide = found.pivot_table("broken", "model", "start")
    words, holds = of_all(wide["random"] > wide.fixed, "models")
    return f"{words}; {listing(wide.mean(), '.0f')}", holds


def _counting(
    name: str, question: str, title: str, models: Sequence[Specimen], columns: Sequence[str], *claims: Claim
) -> Experiment:
    data, run = tuple(dict.fromkeys(one.data for one in models)), partial(searches.counts, models)
    return Experiment(name, question, title, data, run, partial(_beside, columns), claims=claims)


def _retraining(
    name: str, title: str, methods: Sequence[str], metrics: Sequence[tuple[str, float]], *claims: Claim
) -> Experiment:
    run, bars = (
        partial(searches.retraining, WELL, methods, metrics),
        partial(figures.bars, "model", "metric", "gain", "method"),
    )
    return Experiment(name, "rq2", title, IMAGES, run, lambda found: found.drop(columns=["data", "full"]), bars, claims)


def _sweeping(
    name: str, title: str, models: Sequence[Specimen], option: str, tried: Sequence[float | str], claim: Claim
) -> Experiment:
    column, data = option.replace("_", " "), tuple(dict.fromkeys(one.data for one in models))
    return Experiment(
        name, "rq5", title, data, partial(searches.sweep, models, option, tried),
        lambda found: found[["model", column, "seeds", "broken", "categories", "queries a seed"]],
        partial(figures.bars, "network", column, "broken", "model"), [claim],
    )  # fmt: skip


_FAULTY = "fault != ''"
_ILL_FITTED = "DeepSensor breaks more seeds of ill-fitted models than each baseline"
_MORE = "DeepSensor finds more {} than each baseline"
EXPERIMENTS = (
    _counting(
        "table3", "rq1", "Table 3: adversarial inputs", WELL, ("errors", "categories"),
        *_more(_MORE.format("errors"), "errors", WELL),
        *_more(_MORE.format("categories of error"), "categories", WELL),
        Claim("", "Its factor in errors, over all image models", "x1.2", partial(_reaches, "errors", 1.2)),
        Claim("", "Its factor in categories, over all image models", "x1.2", partial(_reaches, "categories", 1.2)),
    ),
    _counting(
        "table4", "rq1", "Table 4: polluted data", POLLUTED, ("into target",),
        *_more(_MORE.format("errors into the polluted class"), "into target", POLLUTED, _FAULTY),
        Claim("", "Its factor on polluted models", "x5", partial(_on, _FAULTY, partial(_reaches, "into target", 5))),
    ),
    _counting(
        "table5", "rq1", "Table 5: incomplete training", INCOMPLETE, ("broken",),
        *_more(_ILL_FITTED, "broken", INCOMPLETE, _FAULTY),
        Claim("", "Its factor on ill-fitted models", "x1.2", partial(_on, _FAULTY, partial(_reaches, "broken", 1.2))),
        Claim("", "It breaks more seeds of ill-fitted models than of well-trained ones",
              "6 of 6 faulty models", _faults_show),
    ),
    _retraining(
        "figure4", "Figure 4: the success of PGD before and after retraining", METHODS, (("pgd", 1), ("pgd", 1 / 3)),
        *(Claim(data, "Retraining on its examples lowers PGD's success more than on each baseline's", "first on all",
                partial(_on, "full", partial(_leads, "gain"))) for data in IMAGES),
        Claim("", "Its factor in that fall", "x1.6", partial(_on, "full", partial(_reaches, "gain", 1.6))),
        Claim("", "Retraining on its examples costs little accuracy (at most 1 point)",
              "barely affected", _accuracy_kept),
    ),
    _retraining(
        "figure5", "Figure 5: four attacks, with PGD training as a rival", ("deepsensor", "pgd", "noise", "rivals"),
        (("fgsm", 1), ("pgd", 1), ("deepfool", 1), ("jsma", 1)),
        Claim("", "Retraining on its examples is no worse than PGD training",
              "all attacks and models", _no_worse_than_pgd),
        Claim("", "It lowers every attack's success by far", "over 70 points", _over_seventy),
    ),
    _retraining(
        "figure6", "Figure 6: CLEVER (L2) before and after retraining", (*METHODS, "pgd"), (("clever", 1),),
        Claim("", "Retraining on its examples raises CLEVER more than on each baseline's",
              "first on all", partial(_leads, "gain")),
        Claim("", "Its factor in that rise", "x3", partial(_reaches, "gain", 3)),
    ),
    Experiment(
        "figure7", "rq3", "Figure 7: how many of their 10 most excitable neurons two methods' examples share", IMAGES,
        partial(searches.overlap, ONE_EACH, ("deepsensor", *ATTACKS, "noise", "rivals")),
        lambda overlap: overlap.drop(columns="data"), figures.overlaps,
        claims=(
            Claim("", "Its examples excite almost all (8 of 10) of each attack's top neurons", "almost all", _covers),
            Claim("", "Attacks share fewer top neurons with each other than with DeepSensor",
                  "no figure", _attacks_scatter),
        ),
    ),
    Experiment(
        "figure8", "rq3", "Figure 8: t-SNE, and how far examples stand apart from their seeds' class", IMAGES,
        partial(searches.embedding, (LENET_5, RESNET_20, RESNET_50), ("deepsensor", "deephunter", "noise", "rivals")),
        _silhouettes, figures.scatter,
        [Claim("", "Its examples stand further from their class than DeepHunter's", "no figure", _further_apart)],
    ),
    Experiment(
        "figure9", "rq3", "Figure 9: a seed and its examples", IMAGES,
        partial(searches.examples, ONE_EACH, ("deepsensor", "pgd", "noise", "rivals")), figure=figures.gallery,
    ),
    _counting(
        "table6", "rq4", "Table 6: adversarial inputs for speaker models", SPEAKERS, ("errors", "categories"),
        *_more(_MORE.format("errors"), "errors", SPEAKERS),
        *_more(_MORE.format("categories of error"), "categories", SPEAKERS),
    ),
    _counting(
        "table7", "rq4", "Table 7: incomplete training of a speaker model", INCOMPLETE_SPEAKERS, ("broken",),
        *_more(_ILL_FITTED, "broken", INCOMPLETE_SPEAKERS, _FAULTY),
    ),
    _sweeping(
        "figure10a", "Figure 10a: lambda, above which a neuron is excitable",
        THREE_FAULTS, "excitable", (0.1, 0.3, 0.5, 0.6, 0.9),
        Claim("", "Broken seeds grow with lambda, up to 0.6", "rising, then level", partial(_rises, "excitable", 0.6)),
    ),
    _sweeping(
        "figure10b", "Figure 10b: the fitness at which a swarm stops",
        ONE_EACH, "fitness_threshold", (0.001, 0.01, 0.1, 1.0),
        Claim("", "Broken seeds grow with the fitness threshold", "rising", partial(_rises, "fitness threshold", 1)),
    ),
    _sweeping(
        "figure11", "Figure 11: where the particles start", (*THREE_FAULTS, RESNET_50), "start", ("fixed", "random"),
        Claim("", "A random start breaks more seeds than a fixed one", "all models", _random_start),
    ),
)  # fmt: skip
