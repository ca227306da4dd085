"""A researcher's own generator, run as a row of the table is."""

import math
from dataclasses import dataclass

from torch import Tensor

from neurofault.base.errors import InputError
from neurofault.core import Subject
from neurofault.generators.judge import Generator, Search
from neurofault.generators.table import GeneratorMethod, Prepared


@dataclass(frozen=True, kw_only=True)
class OwnGenerator(GeneratorMethod):
    function: Generator
    called: str

    @property
    def name(self) -> str:
        return self.called

    def prepare(self, subject: Subject) -> Prepared:
        return Prepared(self, self._search)

    def _search(self, search: Search) -> Tensor:
        """The final change is judged too, for each seed that has a query left."""
        final = self.function(search)
        if not (isinstance(final, Tensor) and final.shape == search.x.shape and final.isfinite().all()):
            raise InputError(f"The generator {self.name} must return finite changes of shape {tuple(search.x.shape)}.")
        final, who = final.detach().to(search.x), search.everyone[search.spent < (search.budget.queries or math.inf)]
        if len(who):
            search.evaluate(who, final[who])
        return final
