"""`compare`: generators at equal distance and queries, over several random seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

from neurofault.api.choosing import generator_of
from neurofault.api.methods import GENERATORS
from neurofault.api.run import DataLike, File, ModelLike, RunOptions, opened
from neurofault.api.run_files import predictions
from neurofault.core import Network
from neurofault.core.options import at_least, names_in
from neurofault.core.result import Json, Result, Summary
from neurofault.papers.measures.contest import contest
from neurofault.search import attacks
from neurofault.search.judge import Generator
from neurofault.search.methods import GeneratorMethod

RELIABLE_REPEATS = 4


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Comparison(Result):
    """`methods` has one row per generator, with means over the repeats. `p` and `effect` compare its failures with
    those of `noise`: the Mann-Whitney p-value, and the chance that one of its runs finds more than one of noise's.

    `overlap`, if asked for, has `methods`, and a `matrix` of how many of their ten most excitable neurons two share.
    """

    methods: tuple[Json, ...]
    overlap: Json | None = None

    def _fields(self) -> Json:
        return {"methods": self.methods, "overlap": self.overlap, "verdict": self.summary().sentences}

    def summary(self) -> Summary:
        settings = self.settings
        lines = [
            f"At a distance of {settings['distance']:.4g} and at most {settings['queries']:,} queries a seed, "
            f"{self._winners()}. "
            f"Figures are means over the repeats ({settings['repeats']}); p and effect are against noise."
        ]
        if settings["repeats"] < RELIABLE_REPEATS:
            lines.append("So few runs cannot show a difference reliably. Give --repeats 5 or more.")
        if len({row["seeds"] for row in self.methods}) > 1:
            lines.append("deepfault has fewer seeds, and so no p: it needs a failure in the data for a seed's class.")
        rows = [{key: value for key, value in row.items() if key != "runs"} for row in self.methods]
        return Summary(lines, rows, "failures", {row["method"]: row["failures"] for row in rows})

    def _winners(self) -> str:
        most = max(row["failures"] for row in self.methods)
        if not most:
            return "no method finds a failure"
        best = [row["method"] for row in self.methods if row["failures"] == most]
        verb = "finds" if len(best) == 1 else "find"
        return f"{' and '.join(best)} {verb} the most failures"


def compare(
    model: ModelLike,
    data: DataLike,
    *,
    methods: str | Sequence[str | Generator] | None = None,
    distance: float | None = None,
    norm: str = "linf",
    queries: int = 600,
    seeds: int = 50,
    repeats: int = 5,
    overlap: str | Sequence[str] | None = None,
    out: File | None = None,
    force: bool = False,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
) -> Comparison:
    """Compare generators with each other and with `noise`, at the same distance and number of queries.

    Args:
        model: A torch module, a `Model`, or the name of a model's file.
        data: A `Data`, a pair `(x, y)`, a Dataset, a DataLoader, or the name of a file or folder.
        methods: The generators, by name or as your own functions. The default is all that suit the data.
        distance: The largest change to search for, as a share of the input range. The default depends on the data.
        norm: The norm of the distance, "linf" or "l2".
        queries: The most queries to spend on each seed.
        seeds: How many rows to search around.
        repeats: The runs of each method, each with another random seed.
        overlap: Also compare their excitable neurons. Give "generators", or the names of attacks to add.
        out: A folder for the result and its report.
        force: Replace an earlier output of the same name.
        seed: The random seed.
        device: Where to run, such as "cpu" or "cuda:1". The default is CUDA if there is a GPU.
        batch_size: The inputs per forward pass. The default depends on the model.

    Returns:
        A row for each method, with its means over the repeats.

    Examples:
        >>> data = nf.load_data("demo/digits.npz", limit=300)
        >>> result = nf.compare("demo/faulty.safetensors", data, methods=["rivals"], seeds=3, queries=60)
        >>> sorted(row["method"] for row in result.methods)
        ['noise', 'rivals']
    """
    at_least("repeats", repeats, 1)
    at_least("seeds", seeds, 1)
    overlapping = None if overlap is None else names_in(overlap, ("generators", *attacks.ATTACKS), "--overlap")
    with opened(model, data, RunOptions(seed, device, batch_size, out, force)) as run:
        budget = run.budget(distance, norm, queries)
        generators = _generators(methods, run.subject.network)
        settings = {
            "methods": [generator.name for generator in generators],
            **vars(budget),
            "seeds": seeds,
            "repeats": repeats,
            "overlap": overlapping,
        }
        subject = run.begin(settings, resume=False)  # shards kept from a stopped run would falsify the times

        outcome = contest(subject, generators, budget, seeds, repeats)
        shared = None
        if overlapping is not None:
            shared = outcome.overlap([name for name in overlapping if name in attacks.ATTACKS])
        result = run.stamp(Comparison(methods=outcome.table(), overlap=shared))
        if run.out:
            run.out.write(result.to_dict(), {"predictions": predictions(subject)})
        return result


def _generators(given: str | Sequence[str | Generator] | None, network: Network) -> list[GeneratorMethod]:
    if given is None:
        given = [name for name, method in GENERATORS.items() if _suits(method, network)]
    elif isinstance(given, str):
        given = given.split(",")
    elif not given:
        given = [""]  # which is refused with a list of the names
    distinct = dict.fromkeys(_normalised(method) for method in given)
    return [generator_of(method, {}) for method in distinct]


def _suits(method: type[GeneratorMethod], network: Network) -> bool:
    if method.needs_gradients and not network.has_gradients:
        return False
    return all(network.offers(need) for need in method.requires)


def _normalised(method: str | Generator) -> str | Generator:
    """The case of a name from the table does not matter. That of `file.py:name` does."""
    if isinstance(method, str) and ":" not in method:
        return method.strip().lower()
    return method
