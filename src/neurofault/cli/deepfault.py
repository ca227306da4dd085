"""`neurofault deepfault`: the flags and log lines of the DeepFault authors' tool, for its users' scripts."""

from pathlib import Path
from typing import Any

import neurofault as nf
from neurofault.cli import flags
from neurofault.cli.flags import Parser, number
from neurofault.core.errors import InputError
from neurofault.core.paths import spare
from neurofault.papers.methods import DeepFault

NETWORKS = Path("neural_networks")
APPROACHES = ("tarantula", "ochiai", "dstar", "random")


def add_flags(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "-M",
        "--model",
        "--model_name",
        required=True,
        help=f"a model file, or a name in {NETWORKS}/ without its ending",
    )
    add("-DS", "--dataset", required=True, help="mnist, cifar10 (or cifar), or a path")
    add("-A", "--approach", default="random", choices=APPROACHES, help="how to rank the neurons (default: random)")
    add(
        "-C",
        "--class",
        "--selected_class",
        dest="only_class",
        type=int,
        default=0,
        metavar="C",
        help="the class to analyse (default: 0)",
    )
    add(
        "-SN",
        "--suspicious_num",
        "--susp_num",
        type=int,
        default=1,
        metavar="K",
        help="how many neurons to raise (default: 1)",
    )
    add("-SS", "--step_size", type=number, default=1.0, help="multiplies the gradient (default: 1)")
    add("-D", "--distance", type=number, default=0.1, help="the largest change of a pixel (default: 0.1)")
    add("-ST", "--star", type=number, default=3.0, help="the exponent of D* (default: 3)")
    add("-S", "--seed", type=int, default=0, help="the random seed for drawing the 10 seeds (default: 0)")
    add(
        "-R",
        "--repeat",
        type=int,
        default=1,
        help="the number of this repeat; each draws other random neurons (default: 1)",
    )
    add("-AC", "--activation", help="accepted and not used, as in the original")
    add(
        "-LOG",
        "--logfile",
        "--logfile_name",
        default="result.log",
        help="the file to append three lines to (default: result.log)",
    )
    add("--weights", help="the weights for file.py:name")
    flags.bounds(add)
    add("--mean", type=flags.listed(number), help="the mean to subtract from the inputs")
    add("--std", type=flags.listed(number), help="the standard deviation to divide them by")
    add("--device", default=None, help="cpu or cuda (default: CUDA if there is a GPU)")


def run(options: dict[str, Any]) -> tuple[Any, list[str]]:
    """Appends the log lines to the log file, and returns them for printing. There is no other result."""
    from neurofault.papers.deepfault.original import log_lines

    settings = _settings(options)
    model = nf.load_model(_model_path(options["model"]), **flags.taken(options, flags.MODEL_OPTIONS))
    dataset = "cifar10" if options["dataset"] == "cifar" else options["dataset"]
    data = nf.load_data(dataset)
    logfile = Path(options["logfile"])
    spare(logfile, (*model.source.files, *data.source.files))

    running = flags.taken(options, ("seed", "repeat", "device"))
    lines = log_lines(model, data, options["model"], settings, options["only_class"], options["distance"], **running)
    with logfile.open("a", encoding="utf-8") as log:
        log.write("".join(f"{line}\n" for line in lines))
    return None, lines


def _settings(options: dict[str, Any]) -> DeepFault:
    top = options["suspicious_num"]
    step = options["step_size"]
    if top < 1 or step < 0 or not 0 <= options["distance"] <= 1:
        raise InputError("A number is out of range. Give -SN of at least 1, -SS of at least 0, and -D from 0 to 1.")
    return DeepFault(measure=options["approach"], top=top, step=step, star=options["star"])


def _model_path(name: str) -> str:
    """Finds a model that is named without its ending, as the authors' tool names them."""
    if ":" in name or Path(name).is_file():
        return name
    candidates = (Path(f"{name}.json"), NETWORKS / f"{name}.json", NETWORKS / f"{name}.h5", NETWORKS / name)
    for candidate in candidates:
        if candidate.is_file():
            return str(candidate)
    raise InputError(
        f"There is no model {name}, nor {NETWORKS / name}.json. "
        f"Give a path, or run from the folder that holds {NETWORKS}/."
    )
