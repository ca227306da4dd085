"""`report`: a finished run's report, written again."""

from pathlib import Path

from neurofault.api.run import File
from neurofault.core.errors import InputError, reading
from neurofault.core.files import writable_through, write_through
from neurofault.report import page
from neurofault.report.runs import folder
from neurofault.report.runs.migration import exhibits_of_today, result_of_today


def rebuild_report(run: File, *, out: File | None = None, force: bool = False) -> Path:
    """Write a run's report again from its folder alone, without the model or the data.

    Args:
        run: The run's folder.
        out: The file to write. The default is the run's own report.html.
        force: Replace an earlier output of the same name.

    Returns:
        The path of the report.

    Examples:
        >>> nf.rebuild_report("demo", out="again.html").name
        'again.html'
    """
    result, exhibits = folder.read(Path(run), "exhibits")
    if not Path(run).is_dir():
        raise InputError(f"{run} is a file. Give the run's folder.")
    if not exhibits and result.get("kind") != "comparison":
        raise InputError(f"{run} has no exhibits.npz, which the report is made from. Copy the whole run folder.")

    own_report = Path(run, folder.REPORT)
    target = own_report if out is None else Path(out)
    inputs = set(folder.files(Path(run))) - {own_report}
    writable_through(target, force or out is None, inputs, folder.FILES[folder.REPORT])
    with reading(run, "a run folder"):
        html = page.render(result_of_today(result), exhibits_of_today(exhibits))
    write_through(target, html)
    return target
