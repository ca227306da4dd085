"""The localizers and their settings. Importing this module does not import torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from neurofault.core import Need
from neurofault.core.options import Method, option

if TYPE_CHECKING:
    import numpy as np

    from neurofault.core import Subject
    from neurofault.diagnosis.localizers.ranking import Focus, Ranking


class LocalizerMethod(Method):
    def rank(self, subject: Subject, focus: Focus, top: int) -> Ranking:
        raise NotImplementedError

    @property
    def activity_threshold(self) -> float | None:
        """If the method only counts how often neurons are active: the value above which they are."""
        return None

    def rank_by_activity(self, subject: Subject, activity: np.ndarray, top: int) -> Ranking:
        """Ranks without a pass of its own. `activity` is (2, neurons): those counts in passes and in failures."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Refit(LocalizerMethod):
    """Screens neurons by their gradients, then refits each candidate alone and scores it on held-out inputs."""

    needs = "gradients; a few mistakes"
    costs = "seconds to a minute"
    choose_for = "finding a broken neuron, with evidence"
    requires = (Need.LONE_ROWS,)

    effort: float = option(1.0, "scales the number of candidates and the work on each", least=0.01)

    def rank(self, subject: Subject, focus: Focus, top: int) -> Ranking:
        from neurofault.diagnosis.localizers import suspect

        return suspect.rank(subject, self.effort, focus, top)
