"""DeepSensor's evaluation (section 6): its experiments, and the claims that each one tests."""

from collections.abc import Sequence
from functools import partial

from neurofault.papers.experiments import ablation, figures, interpretation, retraining, searches, specimens
from neurofault.papers.experiments import deepsensor_judges as judges
from neurofault.papers.experiments import deepsensor_tables as tables
from neurofault.papers.experiments.experiment import ALL_DATA, Claim, Experiment, Judge
from neurofault.papers.experiments.retraining import CLEVER, Metric
from neurofault.papers.experiments.searches import METHODS, TARGET
from neurofault.papers.experiments.specimens import DEEP_SPEAKER, LENET_5, RESNET_20, RESNET_50, VGG_16, Specimen

SETUP = (
    "The paper states no distance. Here it is 0.3 for MNIST, 8/255 for colour images and 0.002 for speech, as "
    "L-infinity shares of the range. Counts are per 1,000 seeds. Errors are the iterations in which some candidate "
    "fails, which the paper counts; they say nothing of rivals, which stops where it wins, or of noise, which has 100 "
    "tries an iteration. Categories are distinct pairs of seed and wrong class, broken are the seeds with any, and "
    "into target those taken for the polluted class. A factor is DeepSensor's total over the three baselines' mean."
)
IMAGES = ("mnist", "cifar10", "imagenet")
POLLUTED_SHARES = (0.1, 0.2, 0.3)


def _polluted(base: Specimen, accuracies: Sequence[float]) -> list[Specimen]:
    """The network with each share of pollution, and the paper's accuracy for it."""
    twins = []
    for share, accuracy in zip(POLLUTED_SHARES, accuracies, strict=True):
        twins.append(base.faulty(f"{share:.0%} polluted", accuracy, pollute=share, target=TARGET.get(base.data)))
    return twins


def _underfitted(base: Specimen, accuracy: float) -> Specimen:
    return base.faulty("underfitted", accuracy, fit="under")


def _overfitted(base: Specimen, accuracy: float) -> Specimen:
    return base.faulty("overfitted", accuracy, fit="over")


# The accuracies of the faulty networks are those of Table 2 and section 6.4.
POLLUTED_LENETS = _polluted(LENET_5, (0.974, 0.983, 0.972))
OVERFITTED_LENET = _overfitted(LENET_5, 0.9991)

WELL = (specimens.LENET_1, specimens.LENET_4, LENET_5, RESNET_20, VGG_16, specimens.MOBILENET, RESNET_50)
# An unpolluted network shows how many errors into the target class need no pollution.
POLLUTED = (
    LENET_5,
    *POLLUTED_LENETS,
    VGG_16,
    *_polluted(VGG_16, (0.898, 0.889, 0.894)),
    *_polluted(RESNET_50, (0.912, 0.907, 0.904)),
)
INCOMPLETE = (
    _underfitted(LENET_5, 0.7932),
    LENET_5,
    OVERFITTED_LENET,
    _underfitted(VGG_16, 0.7603),
    VGG_16,
    _overfitted(VGG_16, 0.982),
    _underfitted(RESNET_50, 0.7932),
    _overfitted(RESNET_50, 0.9874),
)
SPEAKERS = (specimens.RESNET_34, DEEP_SPEAKER)
INCOMPLETE_SPEAKERS = (_underfitted(DEEP_SPEAKER, 0.7116), DEEP_SPEAKER, _overfitted(DEEP_SPEAKER, 0.7626))
THREE_FAULTS = (LENET_5, POLLUTED_LENETS[0], OVERFITTED_LENET)  # section 6.5.1
ONE_PER_DATA_SET = (LENET_5, VGG_16, RESNET_50)


def _data_sets(models: Sequence[Specimen]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(model.data for model in models))


def _lead_claims(text: str, column: str, models: Sequence[Specimen], only_faulty: bool = False) -> list[Claim]:
    """A claim for each data set that DeepSensor leads in a count.

    The paper's figure is worked out from its table by the same rule as ours.
    """
    judge: Judge = partial(judges.leads, column)
    if only_faulty:
        judge = judges.on_faulty_models(judge)
    claims = []
    for data in _data_sets(models):
        papers_counts = tables.papers_counts(column, [model for model in models if model.data == data])
        claims.append(Claim(data, text, paper=judge(papers_counts).ours, judge=judge))
    return claims


def _counting(
    *, name: str, question: str, title: str, models: Sequence[Specimen], columns: Sequence[str], claims: Sequence[Claim]
) -> Experiment:
    """An experiment that counts the failures that each method finds."""
    return Experiment(
        name=name,
        question=question,
        title=title,
        data=_data_sets(models),
        run=partial(searches.counts, models),
        draw="seed",
        table=partial(tables.counts_beside_papers, columns),
        claims=claims,
    )


def _retraining(
    *, name: str, title: str, methods: Sequence[str], metrics: Sequence[Metric], claims: Sequence[Claim]
) -> Experiment:
    """An experiment that retrains the well-trained networks on each method's examples."""
    return Experiment(
        name=name,
        question="rq2",
        title=title,
        data=IMAGES,
        run=partial(retraining.gains, WELL, methods, metrics),
        table=tables.mean_gains,
        figure=partial(figures.bars, panel="model", x="metric", y="gain", hue="method"),
        claims=claims,
    )


def _sweeping(
    *, name: str, title: str, models: Sequence[Specimen], option: str, values: Sequence[float | str], claim: Claim
) -> Experiment:
    """An experiment that tries several values of one of DeepSensor's options."""
    column = searches.column_name(option)
    return Experiment(
        name=name,
        question="rq5",
        title=title,
        data=_data_sets(models),
        run=partial(searches.sweep, models, option, values),
        draw="seed",
        table=partial(tables.by_value, column),
        figure=partial(figures.bars, panel="network", x=column, y="broken", hue="model"),
        claims=[claim],
    )


MORE_ERRORS = "DeepSensor finds more errors than each baseline"
MORE_CATEGORIES = "DeepSensor finds more categories of error than each baseline"
MORE_INTO_TARGET = "DeepSensor finds more errors into the polluted class than each baseline"
MORE_BROKEN = "DeepSensor breaks more seeds of ill-fitted models than each baseline"

TABLE_3 = _counting(
    name="table3",
    question="rq1",
    title="Table 3: adversarial inputs",
    models=WELL,
    columns=("errors", "categories"),
    claims=(
        *_lead_claims(MORE_ERRORS, "errors", WELL),
        *_lead_claims(MORE_CATEGORIES, "categories", WELL),
        Claim(
            ALL_DATA,
            "Its factor in errors, over all image models",
            paper="x1.2",
            judge=partial(judges.reaches_factor, "errors", 1.2),
        ),
        Claim(
            ALL_DATA,
            "Its factor in categories, over all image models",
            paper="x1.2",
            judge=partial(judges.reaches_factor, "categories", 1.2),
        ),
    ),
)

TABLE_4 = _counting(
    name="table4",
    question="rq1",
    title="Table 4: polluted data",
    models=POLLUTED,
    columns=("into target",),
    claims=(
        *_lead_claims(MORE_INTO_TARGET, "into target", POLLUTED, only_faulty=True),
        Claim(
            ALL_DATA,
            "Its factor on polluted models",
            paper="x5",
            judge=judges.on_faulty_models(partial(judges.reaches_factor, "into target", 5)),
        ),
    ),
)

TABLE_5 = _counting(
    name="table5",
    question="rq1",
    title="Table 5: incomplete training",
    models=INCOMPLETE,
    columns=("broken",),
    claims=(
        *_lead_claims(MORE_BROKEN, "broken", INCOMPLETE, only_faulty=True),
        Claim(
            ALL_DATA,
            "Its factor on ill-fitted models",
            paper="x1.2",
            judge=judges.on_faulty_models(partial(judges.reaches_factor, "broken", 1.2)),
        ),
        Claim(
            ALL_DATA,
            "It breaks more seeds of ill-fitted models than of well-trained ones",
            paper="6 of 6 faulty models",
            judge=judges.faulty_models_break_more,
        ),
    ),
)

FIGURE_4 = _retraining(
    name="figure4",
    title="Figure 4: the success of PGD before and after retraining",
    methods=METHODS,
    metrics=(Metric("pgd"), Metric("pgd", share=1 / 3)),
    claims=(
        *(
            Claim(
                data,
                "Retraining on its examples lowers PGD's success more than on each baseline's",
                paper="first on all",
                judge=judges.at_full_distance(partial(judges.leads, "gain")),
            )
            for data in IMAGES
        ),
        Claim(
            ALL_DATA,
            "Its factor in that fall",
            paper="x1.6",
            judge=judges.at_full_distance(partial(judges.reaches_factor, "gain", 1.6)),
        ),
        Claim(
            ALL_DATA,
            "Retraining on its examples costs little accuracy (at most 1 point)",
            paper="barely affected",
            judge=judges.accuracy_kept,
        ),
    ),
)

FIGURE_5 = _retraining(
    name="figure5",
    title="Figure 5: four attacks, with PGD training as a rival",
    methods=("deepsensor", "pgd", "noise", "rivals"),
    metrics=(Metric("fgsm"), Metric("pgd"), Metric("deepfool"), Metric("jsma")),
    claims=(
        Claim(
            ALL_DATA,
            "Retraining on its examples is no worse than PGD training (by over 1 point)",
            paper="all attacks and models",
            judge=judges.no_worse_than_pgd,
        ),
        Claim(
            ALL_DATA,
            "It lowers every attack's success by far",
            paper="over 70 points",
            judge=partial(judges.every_gain_over, 0.7),
        ),
    ),
)

FIGURE_6 = _retraining(
    name="figure6",
    title="Figure 6: CLEVER (L2) before and after retraining",
    methods=(*METHODS, "pgd"),
    metrics=(Metric(CLEVER),),
    claims=(
        Claim(
            ALL_DATA,
            "Retraining on its examples raises CLEVER more than on each baseline's",
            paper="first on all",
            judge=partial(judges.leads, "gain"),
        ),
        Claim(
            ALL_DATA,
            "Its factor in that rise",
            paper="x3",
            judge=partial(judges.reaches_factor, "gain", 3),
        ),
    ),
)

FIGURE_7 = Experiment(
    name="figure7",
    question="rq3",
    title="Figure 7: how many of their 10 most excitable neurons two methods' examples share",
    data=IMAGES,
    run=partial(interpretation.overlap, ONE_PER_DATA_SET, ("deepsensor", *judges.ATTACKS, "noise", "rivals")),
    draw="seed",
    table=tables.mean_overlaps,
    figure=lambda overlap: figures.overlaps(tables.mean_overlaps(overlap)),
    claims=(
        Claim(
            ALL_DATA,
            "Its examples excite almost all (8 of 10) of each attack's top neurons",
            paper="almost all",
            judge=partial(judges.shares_with_each_attack, 8),
        ),
        Claim(
            ALL_DATA,
            "Attacks share fewer top neurons with each other than with DeepSensor",
            paper="no figure",
            judge=judges.attacks_share_less,
        ),
    ),
)

FIGURE_8 = Experiment(
    name="figure8",
    question="rq3",
    title="Figure 8: t-SNE, and how far examples stand apart from their seeds' class",
    data=IMAGES,
    run=partial(
        interpretation.embedding, (LENET_5, RESNET_20, RESNET_50), ("deepsensor", "deephunter", "noise", "rivals")
    ),
    draw="seed",
    table=tables.silhouettes,
    figure=figures.scatter,
    claims=(
        Claim(
            ALL_DATA,
            "Its examples stand further from their class than DeepHunter's",
            paper="no figure",
            judge=judges.further_than_deephunter,
        ),
    ),
)

FIGURE_9 = Experiment(
    name="figure9",
    question="rq3",
    title="Figure 9: a seed and its examples",
    data=IMAGES,
    run=partial(interpretation.gallery, ONE_PER_DATA_SET, ("deepsensor", "pgd", "noise", "rivals")),
    figure=figures.gallery,
)

TABLE_6 = _counting(
    name="table6",
    question="rq4",
    title="Table 6: adversarial inputs for speaker models",
    models=SPEAKERS,
    columns=("errors", "categories"),
    claims=(
        *_lead_claims(MORE_ERRORS, "errors", SPEAKERS),
        *_lead_claims(MORE_CATEGORIES, "categories", SPEAKERS),
    ),
)

TABLE_7 = _counting(
    name="table7",
    question="rq4",
    title="Table 7: incomplete training of a speaker model",
    models=INCOMPLETE_SPEAKERS,
    columns=("broken",),
    claims=_lead_claims(MORE_BROKEN, "broken", INCOMPLETE_SPEAKERS, only_faulty=True),
)

FIGURE_10A = _sweeping(
    name="figure10a",
    title="Figure 10a: lambda, above which a neuron is excitable",
    models=THREE_FAULTS,
    option="excitable",
    values=(0.1, 0.5),
    claim=Claim(
        ALL_DATA,
        "Broken seeds grow with lambda, below 0.6",
        paper="rising, then level",
        judge=partial(judges.broken_seeds_rise, "excitable"),
    ),
)

FIGURE_10B = _sweeping(
    name="figure10b",
    title="Figure 10b: the fitness at which a swarm stops",
    models=ONE_PER_DATA_SET,
    option="fitness_threshold",
    values=(0.05, 0.1, 1.0),
    claim=Claim(
        ALL_DATA,
        "Broken seeds grow with the fitness threshold",
        paper="rising",
        judge=partial(judges.broken_seeds_rise, "fitness threshold"),
    ),
)

FIGURE_11 = _sweeping(
    name="figure11",
    title="Figure 11: where the particles start",
    models=(*THREE_FAULTS, RESNET_50),
    option="start",
    values=("fixed", "random"),
    claim=Claim(
        ALL_DATA,
        "A random start breaks more seeds than a fixed one",
        paper="all models",
        judge=judges.random_start_breaks_more,
    ),
)

ABLATION = Experiment(
    name="ablation",
    question="rq5",
    title="Not in the paper: the swarm under each guidance, at equal distance and queries",
    data=("mnist", "cifar10"),
    run=partial(ablation.counts, WELL),
    draw="seed",
    table=ablation.table,
    figure=partial(figures.bars, panel="data", x="model", y="broken", hue="guidance"),
)

EXPERIMENTS = (
    TABLE_3,
    TABLE_4,
    TABLE_5,
    FIGURE_4,
    FIGURE_5,
    FIGURE_6,
    FIGURE_7,
    FIGURE_8,
    FIGURE_9,
    TABLE_6,
    TABLE_7,
    FIGURE_10A,
    FIGURE_10B,
    FIGURE_11,
    ABLATION,
)
