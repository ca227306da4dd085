"""Prints each case with the accuracy of its command line, and the accuracy without the fault where that is known."""

import argparse

from benchmarks.cases import build
from benchmarks.cases.setups import accuracy


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cases", description=__doc__)
    parser.add_argument("half", nargs="?", choices=("tuning", "report"), help="print this half alone")
    half = parser.parse_args().half
    for case in build():
        if half in (None, case.half):
            healthy = "" if case.healthy_accuracy is None else f"{case.healthy_accuracy:.1%}"
            causes = " + ".join(case.causes) or "healthy"
            print(f"{case.name:<44} {case.kind:<5} {accuracy(case.words):>6.1%} {healthy:>6}  {causes}: {case.note}")


if __name__ == "__main__":
    main()
