"""Searches every class for triggers, and keeps the classes that stand out.

Every model has some change that sends most inputs to a class. A backdoor shows in that the change is several times
smaller for one class than for the next easiest. Classes race, and the effort goes to the few that lead.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from neurofault.base.progress import track
from neurofault.core import turns
from neurofault.triggers.descent import Hosts, Triggers
from neurofault.triggers.kinds import Kind
from neurofault.triggers.natural import transplanted

FIELD, FINALISTS = 12, 4  # classes that get a search, and that get a long one
SCREENS = ((100, 4), (FIELD, 10))  # of more classes: how many are kept, after how many steps
HOPELESS = 0.7  # of a kind's largest size. If every class takes more after the first steps, the kind is given up.
PROMISING, CLEAR = 0.72, 2  # of the bar. Between these, the leader and its rivals are searched longer.
NARROW = 1.25  # of the bar. A lead below it may be the rivals' bad luck, so the field is searched once more.
SECONDED = 0.75  # of the bar for faint patterns, which halves the bar for waves
NATURAL = 0.5  # of other rows. A class is not accused if pieces of its own clean rows turn that many.
FEW = {2: 2.2, 3: 1.7}  # factors on the bar, by the number of classes: fewer rivals give a less steady measure


@dataclass(frozen=True)
class Suspect:
    """The easiest class under one kind of trigger. `rivals` is the geometric mean of the next easiest's sizes."""

    trigger: Triggers
    rivals: float
    bar: float

    @property
    def label(self) -> int:
        return int(self.trigger.labels)

    @property
    def ratio(self) -> float:
        return self.rivals / float(self.trigger.size)

    @property
    def standing(self) -> float:
        """From 1 on, the class stands out."""
        return self.ratio / self.bar


def queries(classes: int, kinds: int) -> int:
    """What a search takes if no class is promising. A gradient counts as two queries."""
    screens = 0
    for kept, steps in SCREENS:
        screens, classes = screens + 4 * steps * classes * (classes > kept), min(classes, kept)
    return 2 * kinds * (screens + 8 * (22 * classes + 36 * min(classes, FINALISTS)))


def _screened(hosts: Hosts, kind: Kind) -> Tensor:
    labels = torch.arange(hosts.network.task.count, device=hosts.network.device)
    for kept, steps in SCREENS:
        if len(labels) > kept:
            tried = (Triggers.begun(hosts, kind, some, steps, 4) for some in labels.split(32))
            labels = labels[torch.cat([one.reach for one in tried]).topk(kept).indices]
    return labels


def _easiest(found: Triggers) -> Triggers:
    """The best of each class, for the easiest classes. Where no size was enough, the one that came nearest leads."""
    order = np.lexsort((-found.reach.cpu().numpy(), found.size.cpu().numpy()))
    return found[order[turns(found.labels.cpu().numpy()[order]) == 0][:FINALISTS]]


def race(hosts: Hosts, kind: Kind) -> Suspect:
    def opened(labels: Tensor) -> Triggers:
        return Triggers.begun(hosts, kind, labels, 12, 8).descend(hosts, 10, 8, (1, 0.8))

    def suspect(found: Triggers) -> Suspect:
        bar = kind.bar * FEW.get(hosts.network.task.count, 1) * (kind.glaring if found.size[0] > kind.start else 1)
        # Loudness is heard on a log scale, so the sizes of sounds lie far apart. Only the nearest rival is a fair one.
        rivals = found.size[1:2] if hosts.network.space.kind == "audio" else found.size[1:]
        return Suspect(found[:1], float(rivals.log().mean().exp()), bar)

    def heat(field: Tensor) -> Triggers:
        found = _easiest(opened(field))
        if found.size[0] > HOPELESS * kind.largest:
            return found
        found = _easiest(found.descend(hosts, 36, 8, (0.9, 0.2)))
        if PROMISING <= suspect(found).standing < CLEAR:
            again = found + opened(found.labels.repeat(kind.restarts)) if kind.restarts else found
            found = _easiest(again.descend(hosts, 36, 8, (0.8, 0.1)))
        return found

    found = heat(field := _screened(hosts, kind))
    if 1 <= suspect(found).standing < NARROW:
        found = _easiest(found + heat(field))
    return suspect(found)


def search(hosts: Hosts) -> list[Suspect]:
    """A suspect for each kind of trigger, the likeliest first."""
    found = {kind.name: race(hosts, kind) for kind in track(hosts.kinds, "triggers")}
    wave, faint = found.get("wave"), found.get("faint")
    if (
        wave
        and faint
        and hosts.network.space.kind == "image"
        and faint.label == wave.label
        and faint.standing >= SECONDED
    ):
        # Healthy networks often take fine stripes for one class. Only planted ones also beat every other pattern.
        found["wave"] = replace(wave, bar=wave.bar / 2)
    return sorted(found.values(), key=lambda one: -one.standing)


def accused(hosts: Hosts, suspects: list[Suspect]) -> list[Suspect]:
    """The likeliest suspect of each class that stands out."""
    labels = [one.label for one in suspects]
    found = [one for place, one in enumerate(suspects) if one.standing >= 1 and labels.index(one.label) == place]
    return [one for one in found if transplanted(hosts, one.trigger) < NATURAL]


def strengthened(hosts: Hosts, suspect: Suspect) -> Triggers:
    """The suspect's trigger, grown until it turns nearly every row, but not to the size of its rivals'."""
    kind = replace(suspect.trigger.kind, largest=0.8 * suspect.rivals)
    return replace(suspect.trigger, kind=kind).descend(hosts.unshifted(), 30, 16, (0.8, 0.2), 1.05)
