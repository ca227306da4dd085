"""Prints each figure beside its peer, control or bare-PyTorch limit, measured in the same run, and its target."""

import argparse
import re
from importlib import import_module
from pathlib import Path

from benchmarks.figures import Figure, Table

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
HEADER = ["figure", "ours", "beside"]


def markdown(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def section(name: str) -> str:
    """A module's docstring is its title and its method, and `run` yields its results."""
    module, figures, tables = import_module(f"benchmarks.{name}"), [], []
    for result in module.run():
        if isinstance(result, Figure):
            figures.append(result.row())
        else:
            tables.append(markdown(result.rows))
        print(tables[-1] if isinstance(result, Table) else " | ".join(figures[-1]), flush=True)
    title, _, method = module.__doc__.strip().partition("\n\n")
    return "\n\n".join(
        [f"## {title.removesuffix('.')}", method, markdown([HEADER, *(row[:3] for row in figures)]), *tables]
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)} (all)")
    parser.add_argument("--write", type=Path, metavar="PAGE", help="replace their sections in docs/performance.md")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"there is no benchmark {', '.join(unknown)}")
    if options.write and not options.write.is_file():
        parser.error(f"there is no page {options.write}")
    for name in options.names or NAMES:
        text = section(name)
        if options.write:
            before, after = re.split(f"(?s)(?<=<!-- {name} -->).*?(?=<!-- end -->)", options.write.read_text("utf-8"))
            options.write.write_text(f"{before}\n{text}\n{after}", "utf-8")


if __name__ == "__main__":
    main()
