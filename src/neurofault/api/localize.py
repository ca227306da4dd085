"""`localize`: the neurons, ranked by suspicion. Localizers make its result, the `Ranking`, themselves."""

from typing import Any

from neurofault.api.advice import advise_on_ranking
from neurofault.api.choosing import localizer_of
from neurofault.api.run import ClassLike, DataLike, File, ModelLike, RunOptions, opened
from neurofault.api.run_files import Work, run_files
from neurofault.core.options import at_least
from neurofault.diagnosis.localizers.own import Localizer
from neurofault.diagnosis.localizers.ranking import Focus, Ranking


def localize(
    model: ModelLike,
    data: DataLike,
    *,
    method: str | Localizer = "refit",
    top: int = 10,
    only_class: ClassLike | None = None,
    confusion: str | tuple[ClassLike, ClassLike] | None = None,
    out: File | None = None,
    force: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
    **options: Any,
) -> Ranking:
    """Rank a model's hidden neurons by how likely they are to be faulty.

    Args:
        model: A torch module, a `Model`, or the name of a model's file.
        data: A `Data`, a pair `(x, y)`, a Dataset, a DataLoader, or the name of a file or folder.
        method: The localizer, by name or as your own function.
        top: How many neurons to rank.
        only_class: Use only the rows with this label, by name or number.
        confusion: Use only the mistakes of one kind, such as "cat:dog" for cats that are predicted as dogs.
        out: A folder for the result and its report. A run that was stopped goes on from it.
        force: Replace an earlier output of the same name.
        workers: Spread the work over so many local Dask workers.
        scheduler: The address of an existing Dask cluster.
        seed: The random seed.
        device: Where to run, such as "cpu" or "cuda:1". The default is CUDA if there is a GPU.
        batch_size: The inputs per forward pass. The default depends on the model.
        **options: The method's own settings, named as its flags are.

    Returns:
        The ranked `neurons`, and the `suspect` if one stands out.

    Examples:
        >>> data = nf.load_data("demo/digits.npz", limit=300)
        >>> ranking = nf.localize("demo/faulty.safetensors", data, method="ochiai", top=3)
        >>> len(ranking.neurons)
        3
    """
    localizer = localizer_of(method, options)
    at_least("top", top, 1)
    with opened(model, data, RunOptions(seed, device, batch_size, out, force, workers, scheduler)) as run:
        for need in localizer.requires:
            run.subject.network.require(need, f"The localizer {localizer.name}", "Use `diagnose`.")
        focus = Focus.of(run.subject, only_class, confusion)
        settings = {"method": localizer.name, "top": top, "class": only_class, "confusion": confusion}
        subject = run.begin(settings | {"options": localizer})
        ranking = run.stamp(localizer.rank(subject, focus, top))
        if run.out:
            files = run_files(subject, advise_on_ranking(subject, ranking), Work(ranking=ranking))
            run.out.write(ranking.to_dict(), files)
        return ranking
