"""Prints each figure beside its peer, control or bare-PyTorch limit, measured in the same run, and its target."""

import argparse
from importlib import import_module

from benchmarks.figures import Table

NAMES = (
    "causes",
    "training",
    "region_causes",
    "region_checks",
    "real_size",
    "labels",
    "slices",
    "marks",
    "triggers",
    "diff",
    "rows",
    "faults",
    "attention",
    "text",
    "tables",
    "gate",
    "ablation",
    "backdoors",
    "repairs",
    "generation",
    "effort",
    "autoattack",
    "deepfault",
    "shapley",
    "clever",
    "speed",
    "shortcuts",
    "scale",
    "wait",
    "classes",
)


def markdown(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def run(name: str) -> None:
    """A module's docstring is its title and its method, and its `run` yields its results."""
    module = import_module(f"benchmarks.{name}")
    print(f"## {module.__doc__.strip()}\n", flush=True)
    for result in module.run():
        print(markdown(result.rows) if isinstance(result, Table) else " | ".join(result.row()), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)} (default: all)")
    names = parser.parse_args().names
    unknown = set(names) - set(NAMES)
    if unknown:
        parser.error(f"there is no benchmark {', '.join(unknown)}")
    for name in names or NAMES:
        run(name)


if __name__ == "__main__":
    main()
