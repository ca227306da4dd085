"""DeepFault's evaluation (section 5 and the appendix): its experiments, and the claims that each one tests."""

from functools import partial

from neurofault.papers.deepfault.spectrum import MEASURES
from neurofault.papers.experiments import deepfault_judges as judges
from neurofault.papers.experiments import deepfault_tables as tables
from neurofault.papers.experiments import figures, grid
from neurofault.papers.experiments.experiment import Claim, Experiment

SETUP = (
    f"The distance is {grid.DISTANCE} of the range, and the step is 1 for MNIST. For CIFAR-10 it is the step that "
    "gives each network the paper's mean L1 distance at k = 10. "
    f"Neurons are read before their activation function. Random neurons are drawn {grid.RANDOM_RUNS} times. Tests are "
    "two-sided Mann-Whitney tests over single inputs, at the 5% level, and claims use the one on the loss."
)
BOTH = ("mnist", "cifar10")
WITHOUT_DSTAR = ("tarantula", "ochiai")

TABLE_3 = Experiment(
    name="table3",
    question="rq1",
    title="Table 3: loss and accuracy on synthesized inputs, with p-values against random neurons",
    data=BOTH,
    run=grid.inputs,
    table=tables.loss_and_accuracy,
    figure=partial(figures.curves, panel="network", x="k", y="accuracy", hue="measure"),
    claims=(
        Claim(
            "mnist",
            "Each measure leaves a lower accuracy than random neurons",
            paper="tarantula 0.25, ochiai 0.18, dstar 0.24, random 0.68",
            judge=judges.accuracy_below_random,
        ),
        Claim(
            "mnist",
            "Each measure beats random neurons significantly, for every network and k",
            paper="45 of 45 cells",
            judge=partial(judges.beat_random, MEASURES),
        ),
        Claim(
            "mnist",
            "k changes the accuracy little (by at most 0.1)",
            paper="0.20 to 0.25",
            judge=judges.k_matters_little,
        ),
        Claim(
            "cifar10",
            "Tarantula and Ochiai beat random neurons significantly, for every network and k",
            paper="30 of 30 cells",
            judge=partial(judges.beat_random, WITHOUT_DSTAR),
        ),
        Claim(
            "cifar10",
            "D*, unlike the other two, is no better than random neurons",
            paper="better in 0 of 15 cells, the others in 30",
            judge=judges.dstar_like_random,
        ),
    ),
)

STEPS = Experiment(
    name="steps",
    question="rq1",
    title="Not in the paper: the step on the CIFAR networks, beside the paper's 10 and others, with k = 10",
    data=("cifar10",),
    run=partial(grid.with_steps, (10.0, 1e3, 1e5)),
    table=tables.by_step,
)

TABLE_8 = Experiment(
    name="table8",
    question="rq2",
    title="Tables 8 and 9: pairwise tests between the measures",
    data=BOTH,
    run=grid.inputs,
    table=tables.between_measures,
    claims=(
        Claim(
            "mnist",
            "Ochiai leaves the lowest accuracy on MNIST_1 and MNIST_3",
            paper="tarantula 0.21, ochiai 0.16, dstar 0.22",
            judge=judges.ochiai_best,
        ),
        Claim(
            "cifar10",
            "Tarantula is significantly the best measure for most k",
            paper="most cells",
            judge=judges.tarantula_best,
        ),
        Claim(
            "cifar10",
            "D* is significantly worse than the other two, in most tests",
            paper="worse",
            judge=judges.dstar_worst,
        ),
    ),
)

FIGURE_3 = Experiment(
    name="figure3",
    question="rq3",
    title="Figure 3: where the suspicious neurons lie, at the greatest k",
    data=BOTH,
    run=grid.layers,
    table=tables.layer_shares,
    figure=partial(figures.bars, panel="network", x="layer", y="share", hue="measure"),
    claims=(
        Claim(
            "mnist",
            "Most of MNIST_3's suspicious neurons lie in layers 4 to 8",
            paper="over 50% for each measure",
            judge=judges.neurons_lie_deep,
        ),
        Claim(
            "cifar10",
            "Most of D*'s neurons lie in CIFAR_3's convolutions, and most of Tarantula's do not",
            paper="dstar over 50%, tarantula under",
            judge=judges.dstar_lies_shallow,
        ),
    ),
)

DEPTH = Experiment(
    name="depth",
    question="rq3",
    title="The depth of the suspicious neurons, and the loss on the inputs that raise them",
    data=BOTH,
    run=grid.inputs,
    table=tables.depths,
    claims=[
        Claim(data, "Deeper neurons give a higher loss", paper="no figure", judge=judges.deeper_is_stronger)
        for data in BOTH
    ],
)

TABLE_4 = Experiment(
    name="table4",
    question="rq4",
    title="Table 4: distances from the seeds (CIFAR-10 in grey levels)",
    data=BOTH,
    run=grid.inputs,
    table=tables.distances,
    claims=(
        Claim(
            "mnist",
            "The mean change is small, as a share of the greatest possible",
            paper="5.28% at most",
            judge=partial(judges.change_at_most, 0.0528),
        ),
        Claim(
            "mnist",
            "Suspicious and random neurons change a seed about equally (within 10%)",
            paper="L1 40.9 and 39.2",
            judge=judges.as_far_as_random,
        ),
        Claim(
            "cifar10",
            "The mean change is small (here by the choice of the step)",
            paper="under 1%",
            judge=partial(judges.change_at_most, 0.01),
        ),
        Claim(
            "cifar10",
            "The distance falls as k grows",
            paper="L1 7,217 to 4,273",
            judge=judges.nearer_with_k,
        ),
    ),
)

FIGURE_4 = Experiment(
    name="figure4",
    question="rq4",
    title="Figure 4: synthesized inputs",
    data=BOTH,
    run=grid.examples,
    figure=figures.gallery,
)

TABLE_5 = Experiment(
    name="table5",
    question="rq5",
    title="Table 5: the share of the suspicious neurons that rise",
    data=BOTH,
    run=grid.inputs,
    table=tables.raised,
    claims=(
        Claim(
            "mnist",
            "Synthesis raises the suspicious neurons, for k up to 5",
            paper="at least 97%",
            judge=judges.raised_with_small_k,
        ),
        Claim(
            "cifar10",
            "Synthesis raises the suspicious neurons, on average",
            paper="90%",
            judge=judges.raised_on_average,
        ),
    ),
)

TABLE_6 = Experiment(
    name="table6",
    question="rq5",
    title="Tables 6 and 7: the share of a longer list that rises with the top k",
    data=BOTH,
    run=grid.inputs,
    table=tables.raised_of_longer_lists,
    claims=(
        Claim(
            "mnist",
            "Most of the next suspicious neurons rise too",
            paper="at least 78%",
            judge=partial(judges.next_neurons_rise, MEASURES),
        ),
        Claim(
            "cifar10",
            "Most of Tarantula's and Ochiai's next neurons rise too",
            paper="at least 89%",
            judge=partial(judges.next_neurons_rise, WITHOUT_DSTAR),
        ),
    ),
)

TABLE_10 = Experiment(
    name="table10",
    question="rq6",
    title="Table 10: time per synthesized input, in batches",
    data=BOTH,
    run=grid.inputs,
    table=tables.times,
    claims=(
        Claim(
            "mnist",
            "An input takes no longer than this",
            paper="1 s",
            judge=partial(judges.seconds_at_most, 1),
        ),
        Claim(
            "cifar10",
            "An input takes no longer than this",
            paper="24.3 s",
            judge=partial(judges.seconds_at_most, 24.3),
        ),
    ),
)

EXPERIMENTS = (TABLE_3, STEPS, TABLE_8, FIGURE_3, DEPTH, TABLE_4, FIGURE_4, TABLE_5, TABLE_6, TABLE_10)
