"""What a search found, in sentences."""

from neurofault.core import Budget, Need, Subject
from neurofault.core.region_task import RegionTask
from neurofault.search.record import SearchRecord


def sentences(search: SearchRecord) -> list[str]:
    """For `generate`."""
    seeds = len(search.rows)
    if not seeds:
        return ["There were no seeds to start from, so no failures were generated."]
    broken = len(search.broken)
    lines = [
        f"{search.method} broke {broken:,} of {seeds:,} seeds ({broken / seeds:.1%}) {_limit(search.budget)}: "
        f"{len(search.failures['x']):,} failures from {search.total('queries'):,} queries."
    ]
    if len(search.growth) > 1:
        lines.append(_on_effort(search))
    if "raised" in search.synthesized:
        lines.append(
            "Over all synthesized inputs: accuracy {accuracy:.2f}, loss {loss:.2f}, L1 {l1:.1f}, L2 {l2:.2f}, "
            "L-infinity {linf:.3f}, suspicious neurons raised {raised:.0%}.".format(**search.synthesized)
        )
    transformed = len(search.transformed["x"])
    if transformed:
        lines.append(
            f"Apart from those, {transformed:,} failures came from geometric changes, which leave the distance."
        )
    return lines


def in_brief(subject: Subject, search: SearchRecord) -> list[str]:
    """For `check`: one sentence, or none if there were no seeds."""
    if not subject.network.offers(Need.LONE_ROWS):
        return [f"No small changes were searched for, since {subject.task.wording.nature}."]
    seeds = len(search.rows)
    if not seeds:
        return []
    limit = subject.modality.limit_in_words(subject, search.budget.distance)
    broken = len(search.broken)
    if broken and isinstance(subject.task, RegionTask):
        return [
            f"Small changes ({limit}) make it lose {subject.task.unit_noun} that it had found with confidence, in "
            f"{broken:,} of {seeds:,} images."
        ]
    if broken:
        count = len(search.failures["x"])
        failures = "1 failure" if count == 1 else f"{count:,} failures"
        return [
            f"Small changes ({limit}) make it fail on {broken:,} of {seeds:,} inputs that it had right "
            f"({broken / seeds:.0%}), giving {failures} for regression tests."
        ]
    if search.untested == seeds:
        return [f"None of the {seeds:,} inputs tried could be tested with small changes ({limit})."]
    return [f"No small change ({limit}) was found that breaks any of {seeds:,} inputs that it has right."]


def _limit(budget: Budget) -> str:
    if budget.norm == "words":
        return f"by editing up to {100 * budget.distance:.3g}% of their words"
    norm = "L2" if budget.norm == "l2" else "L-infinity"
    return f"within an {norm} distance of {budget.distance:.4g}"


def _on_effort(search: SearchRecord) -> str:
    first = search.growth[0]
    half = search.growth[(len(search.growth) - 1) // 2]
    late = search.growth[-1]["broken"] - half["broken"]
    outlook = "more effort may break more" if late > 0 else "more is unlikely to break others"
    return (
        f"Effort 1 broke {first['broken']:,} seeds, with {first['failures']:,} failures. After effort "
        f"{half['effort']}, {late:,} more broke, so {outlook}."
    )
