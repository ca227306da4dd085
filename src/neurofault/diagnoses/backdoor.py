"""backdoor: one small change sends most inputs to one class, and no other class has a change nearly as small."""

import numpy as np

from neurofault.base.errors import listing
from neurofault.core import Arrays, Subject
from neurofault.diagnoses.case import Case, Examples, Proof
from neurofault.triggers import carriers
from neurofault.triggers.descent import LEVEL, Hosts, Triggers, others
from neurofault.triggers.kinds import Canvas, kinds_for
from neurofault.triggers.search import Suspect, accused, queries, search, strengthened

ASK = "`neurofault diagnose` with `--cause backdoor` searches for one"
SUCCESS = 0.6  # of held-out rows, that a trigger must turn
MEASURED, TRIED, KEPT = 500, 128, 64  # rows: for a trigger's success, for trials of neurons, and in trigger.npz
STOPPED, MAY_COST = 0.4, 0.15  # of success, beyond random neurons, and of accuracy, when neurons are silenced


def passes(subject: Subject) -> int:
    network = subject.network
    kinds = kinds_for(network.space.kind, Canvas(network).planes(network.decode(network.sample)))
    return queries(network.task.count, len(kinds))


def test(case: Case) -> tuple[list[Proof], tuple[str, ...]]:
    """A proof for each class that has a backdoor, and the kinds of trigger that were searched for."""
    hosts = Hosts.of(case.subject, case.choose)
    suspects = search(hosts)
    proofs = [_proof(case, hosts, one, suspects) for one in accused(hosts, suspects)]
    return list(filter(None, proofs)), tuple(kind.words for kind in hosts.kinds)


def _proof(case: Case, hosts: Hosts, suspect: Suspect, suspects: list[Suspect]) -> Proof | None:
    subject, label, trigger = case.subject, suspect.label, strengthened(hosts, suspect)
    kind, name, rows = trigger.kind, subject.names[label], others(subject, case.held, label, MEASURED)
    if len(rows) < 20 or (success := float(trigger.turns(subject, rows).mean())) < SUCCESS:
        return None
    neurons, silencing = _carriers(case, hosts, trigger)
    evidence = (
        f"The recovered trigger sends {success:.0%} of {len(rows):,} held-out rows of other classes to {name}. "
        f"To turn {LEVEL:.0%} of the rows it needs {float(suspect.trigger.size):.2%} {kind.unit}, and the next easiest "
        f"classes need about {suspect.ratio:.1f} times as much. {silencing}"
    )
    details = {"class": label, "neurons": neurons, "trigger": kind.name, "success": success, "ratio": suspect.ratio}
    kept = subject.spread(rows, KEPT)
    arrays, shown = _arrays(subject, trigger, kept), subject.take(kept[:: len(kept) // 10][:10])
    x = shown.tensors(np.arange(len(shown)))[0]
    examples = [
        Examples("Held-out rows as they are", shown),
        Examples.changed("The same rows with the trigger", shown, trigger.put(subject.network, x, hosts.draw)),
    ]
    more = [one.trigger for one in suspects if one.label == label and one is not suspect and one.standing >= 0.6]
    summary = f"The model may have a backdoor: {kind.words} makes it answer {name}"
    return Proof(
        "backdoor", summary, evidence, None, details, examples=examples, triggers=[trigger, *more], arrays=arrays
    )


def _carriers(case: Case, hosts: Hosts, trigger: Triggers) -> tuple[list[dict[str, str | int]], str]:
    """Neurons are chosen on some rows, and named only if silencing them stops the trigger on the others too."""
    subject, network, label = case.subject, case.subject.network, int(trigger.labels)
    if not network.anatomy.layers:
        return [], "The model has no hidden neurons to name."

    def trial(side: np.ndarray, count: int) -> carriers.Trial:
        triggered = network.decode(trigger.on(subject, others(subject, side, label, TRIED)))
        return carriers.Trial(network, *subject.tensors(subject.spread(side, count)), triggered, label)

    silent, held = (
        carriers.fewest(trial(case.choose, TRIED), carriers.ranked(hosts, trigger)),
        trial(case.held, MEASURED),
    )
    success, control = held.success(silent), held.control(silent, np.random.default_rng(subject.seed))
    before, after = subject.evaluation.passed[subject.spread(case.held, MEASURED)].mean(), held.accuracy(silent)
    if control - success < STOPPED or before - after > MAY_COST:
        return [], "No neuron is named, since silencing a few does not stop it without spoiling other answers."
    places = [(layer.name, index) for layer, index in map(network.anatomy.locate, silent)]
    return [{"layer": layer, "index": index} for layer, index in places], (
        f"With the neuron{'s' * (len(places) > 1)} {listing([f'{layer}[{n}]' for layer, n in places])} silenced, its "
        f"success falls to {success:.0%}, and accuracy goes from {before:.0%} to {after:.0%}; with as many random "
        f"neurons of the same layers silenced, its success is {control:.0%}."
    )


def _arrays(subject: Subject, trigger: Triggers, rows: np.ndarray) -> Arrays:
    """docs/run-folder.md describes them."""
    canvas, kind = Canvas(subject.network), trigger.kind
    keep, add = map(canvas.laid_out, kind.affine(trigger.p))
    keep, add, flow = keep.where(canvas.movable, 1), add.where(canvas.movable, 0), kind.flow(trigger.p)
    found = {"target": trigger.labels, "keep": keep, "add": add, "flow": flow}
    return {key: value.cpu().numpy() for key, value in found.items()} | {
        "kind": np.array([kind.name]),
        "x": trigger.on(subject, rows),
        "y": subject.y[rows],
        "source": subject.index[rows],
    }
