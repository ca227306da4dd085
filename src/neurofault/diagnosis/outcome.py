"""The three outcomes of testing a cause."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

    from neurofault.core import Finding


@dataclass(frozen=True)
class Found:
    """The cause was shown. It may be shown several times, as for backdoors in two classes."""

    findings: list[Finding]
    doubt: np.ndarray | None = None  # how doubtful each row's label is, where the test has judged that


@dataclass(frozen=True)
class NotFound:
    """The test could have shown the cause, and did not. It may have seen a `symptom`: a sentence."""

    symptom: str = ""
    caveat: str = ""  # a sentence on what the test cannot rule out
    doubt: np.ndarray | None = field(default=None, compare=False)  # as for `Found`


@dataclass(frozen=True)
class NotTested:
    """The test could not have shown the cause. The `reason` is a clause that says why, and what would let it."""

    reason: str
    symptom: str = ""


Outcome = Found | NotFound | NotTested

P_VALUE = 0.002  # of one cause's test. A healthy model faces about ten, and fewer than 1 in 50 should be accused.

NO_BATCH_NORM = "the model has no batch norm to recompute"
NO_GRADIENTS = NotTested("the model gives no gradients")
TOO_COSTLY = NotTested("it would take long with this model; `neurofault diagnose` or a higher --effort tests it")
TELLS_TOO_LITTLE = NotTested("the model is too broken for this test; fix it first")
IMPAIRED = NotTested("the model has another fault, so its mistakes say little about the data")
TOO_FEW_ROWS = NotTested("there are too few rows to tell a fix from chance; give more")
ONLY_FAVOURS_COMMON_CLASSES = NotTested("the fix may only favour the commonest labels; give more rows of every class")
