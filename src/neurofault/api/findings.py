"""What `diagnose` and `check` share: testing the causes, and telling what was found and what was not."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from neurofault.api.advice import Advice
from neurofault.api.breakdown import ClassScore, GroupScore, class_scores, group_scores, label_scores
from neurofault.core import Finding, Need, Subject
from neurofault.core.errors import InputError
from neurofault.core.options import names_in
from neurofault.core.result import Json, Result, Summary
from neurofault.diagnosis.catalogue import CAUSES
from neurofault.diagnosis.examination import Examination
from neurofault.diagnosis.training.pytorch.program import Fit, Named, fit_named
from neurofault.io.models.keras.wrapped import Wrapped
from neurofault.runtime.foreign import Foreign

EXPORTS = ("ONNX", "TorchScript", "torch.export program")  # the formats whose modules are no longer the user's own


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Findings(Result):
    """`findings` has the most important first. Each was measured with those before it cured.

    `tested` lists the causes that were looked for, and `not_tested` gives the reason for each that was not.
    `groups` has the `column`, `value`, `rows` and `accuracy` of each of the data's groups, the worst of a column first.
    `labels` has, for a multi-label model, each `label` with its `rows`, `accuracy`, `precision`, `recall` and `f1`.
    `class_scores` has, for boxes and masks, each class's `name`, `units`, share `found` and `score`.
    `unexplained` says that the model stays far below what it should reach, even with the cures of its findings.
    `symptoms` are things that were seen, whose cause was not shown. `headroom` is what would improve a healthy model.
    `calibration` has a classifier's `ece`, and the `temperature` that would lower it most.
    `verdict` says in plain sentences what the findings do not.
    """

    findings: tuple[Finding, ...]
    tested: tuple[str, ...]
    not_tested: Mapping[str, str]
    unexplained: bool
    symptoms: tuple[str, ...]
    headroom: tuple[str, ...]
    calibration: Mapping[str, float] | None
    groups: tuple[GroupScore, ...]
    labels: tuple[Json, ...]
    class_scores: tuple[ClassScore, ...]
    verdict: tuple[str, ...]
    _advice: Advice = field(repr=False)

    tests_causes = True

    @property
    def next_command(self) -> str:
        """What to run next, as it is typed in a shell."""
        return self._advice.step.command

    @property
    def next_purpose(self) -> str:
        """What that command is for."""
        return self._advice.step.purpose

    def _fields(self) -> Json:
        return {
            "findings": [finding.to_dict() for finding in self.findings],
            "tested": self.tested,
            "not_tested": self.not_tested,
            "unexplained": self.unexplained,
            "symptoms": self.symptoms,
            "headroom": self.headroom,
            "calibration": self.calibration,
            "groups": self.groups,
            "labels": self.labels,
            "class_scores": self.class_scores,
            "verdict": self.verdict,
            "next_command": self.next_command,
        }

    def _summary_in_python(self) -> Summary:
        return replace(self.summary(), sentences=self._sentences(in_python=True))

    def _sentences(self, in_python: bool = False) -> list[str]:
        """The verdict opens with the score, and then says whether that is unexplained. The findings follow."""
        opening = 2 if self.unexplained else 1
        found = [line for number, one in enumerate(self.findings, 1) for line in finding_lines(number, one, in_python)]
        return [*self.verdict[1:opening], *found, *self.verdict[opening:]]


def common_fields(subject: Subject, examination: Examination) -> Json:
    """The fields of `Findings` that need nothing else."""
    calibration = None if subject.is_broken else subject.task.calibration(subject.evaluation)
    return {
        "tested": tuple(examination.tested),
        "not_tested": examination.not_tested,
        "unexplained": examination.shortfall is not None,
        "symptoms": tuple(examination.symptoms),
        "headroom": tuple(examination.headroom),
        "calibration": {"ece": calibration.ece, "temperature": calibration.temperature} if calibration else None,
        "groups": group_scores(subject),
        "labels": label_scores(subject),
        "class_scores": class_scores(subject),
    }


def finding_lines(number: int, finding: Finding, in_python: bool = False) -> list[str]:
    """What is wrong, and under it how that is known and what to do."""
    below = [finding.evidence, *_what_to_do(finding, in_python)]
    return [f"{number}. {finding.summary}", *(f"   {line}" for line in below if line)]


def _what_to_do(finding: Finding, in_python: bool) -> list[str]:
    step = finding.step
    assert step is not None
    if step.action.verb == "repair":
        return [f"Fix: {step.purpose}", f"Run: {step.call if in_python else step.command}"]
    if finding.cure.options:
        how = f"Run: {step.call}" if in_python else f"Add: {shlex.join(finding.details['flags'])}"
        return [how, finding.advice]
    if "flags" in finding.details:
        return [f"Add: {shlex.join(finding.details['flags'])}"]
    if finding.place is not None and finding.advice:
        return [f"Fix: {finding.advice}"]
    return [f"Next: {step.purpose}"]


def skipped_causes(skip: str | Sequence[str] | None, asked: Collection[str], flag: str) -> dict[str, str]:
    """The causes of --skip, each with the reason why it is not tested. `asked` has the causes that `flag` names."""
    skipped = names_in(skip, CAUSES, "--skip") if skip else []
    both = [name for name in skipped if name in asked]
    if both:
        raise InputError(f"{flag} asks for {both[0]}, and --skip leaves it out. Take it off one of them.")
    return dict.fromkeys(skipped, "--skip leaves it out")


def fit_of(fit: str | Fit | None, subject: Subject) -> Named | Fit | None:
    """Refuses a training function for a model that it could not train."""
    if fit is None:
        return None
    model = subject.network.model
    if subject.network.offers(Need.REGIONS):
        raise InputError(f"--fit cannot test the training of a model for {subject.task.name}. Leave it out.")
    if isinstance(model.module, Wrapped):
        raise InputError("A Keras model brings its own loss and optimizer. Leave out --fit, and give --train.")
    if isinstance(model.module, Foreign) or model.source.format in EXPORTS:
        raise InputError(
            f"--fit trains a torch module, and this model is {model.source.format}. Give the model as file.py:name, "
            "with its --weights."
        )
    return fit_named(fit)


def fit_settings(fit: str | Fit | None, seconds: float) -> Json:
    name = fit if fit is None or isinstance(fit, str) else getattr(fit, "__name__", type(fit).__name__)
    return {"fit": name, "fit_seconds": seconds}
