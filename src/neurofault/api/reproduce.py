"""`reproduce`: runs a paper's experiments, and judges its claims."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from neurofault.api.run import File
from neurofault.core import pick_device
from neurofault.core.errors import InputError, choose
from neurofault.core.options import at_least
from neurofault.papers.experiments import output, runner
from neurofault.papers.experiments.bench import Bench
from neurofault.papers.experiments.reproduction import Reproduction
from neurofault.papers.experiments.scales import SCALES
from neurofault.papers.experiments.selection import PAPERS, select


def reproduce(
    paper: str,
    *,
    scale: str = "quick",
    only: str | Sequence[str] = (),
    data: File | None = None,
    models: File | None = None,
    out: File | None = None,
    force: bool = False,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
) -> Reproduction:
    """Rerun a paper's experiments, and judge each of its claims.

    Args:
        paper: "deepfault" or "deepsensor".
        scale: "tiny" is a trial, "quick" takes minutes, "cpu" takes hours, and "paper" needs a GPU.
        only: Experiments such as "table3", questions such as "rq1", or data sets such as "mnist".
        data: A folder that holds mnist, cifar10, imagenet and speech. Without it, the first two are downloaded.
        models: A folder of published networks. Those that it lacks are trained and cached.
        out: A folder for the tables and figures. A run that was stopped goes on from it.
        force: Replace an earlier output of the same name.
        seed: The random seed.
        device: Where to run, such as "cpu" or "cuda:1". The default is CUDA if there is a GPU.
        batch_size: The inputs per forward pass. The default depends on the model.

    Returns:
        The `claims`, each with its verdict, and the `tables` behind them.

    Examples:
        >>> result = nf.reproduce("deepfault", scale="tiny", only="table10,mnist", data="data")
        >>> result.claims[0]["paper"]
        '1 s'
    """
    chosen_paper = choose(PAPERS, paper, "paper")
    choose(SCALES, scale, "--scale")
    at_least("seed", seed, 0)
    at_least("batch_size", batch_size, 1)
    words = _words(only)
    selection = select(chosen_paper, words)
    data_folder = _existing_folder(data, "--data")
    model_folder = _existing_folder(models, "--models")
    device = str(pick_device(device))

    started = time.perf_counter()
    with _working_folder(out) as folder:
        output.claim(folder, f"{paper} at scale {scale} with seed {seed}", selection.experiments, force)
        bench = Bench(scale, folder, data_folder, model_folder, selection.data_sets, seed, device, batch_size)
        sections = runner.run(bench, selection.experiments, paper)

    settings = {
        "paper": paper,
        "scale": scale,
        "only": words,
        "data": data_folder,
        "models": model_folder,
        "seed": seed,
        "device": device,
        "batch_size": batch_size,
    }
    result = runner.result_of(bench, sections, settings, seconds=time.perf_counter() - started)
    if out is not None:
        output.write(result, chosen_paper.setup, sections, Path(out))
    return result


def _words(only: str | Sequence[str]) -> list[str]:
    given = only.split(",") if isinstance(only, str) else only
    return [word.strip().lower() for word in given]


def _existing_folder(given: File | None, flag: str) -> Path | None:
    if given is None:
        return None
    path = Path(given).expanduser()
    if not path.is_dir():
        raise InputError(f"{flag} is {path}, which is not a folder. Correct it, or leave it out.")
    return path


@contextmanager
def _working_folder(out: File | None) -> Iterator[Path]:
    """Without `out`, the cells are kept only for as long as the run lasts."""
    if out is not None:
        yield Path(out)
        return
    with tempfile.TemporaryDirectory() as temporary:
        yield Path(temporary)
