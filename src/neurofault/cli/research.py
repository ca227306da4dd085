"""The commands for researchers: train, reproduce, and the DeepFault authors' own command line."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import neurofault as nf
from neurofault.cli import deepfault, flags
from neurofault.cli.flags import Parser, listed, number
from neurofault.papers.training.recipes import RECIPES

DECODING = ("label", "sheet", "encoding", "size", "sample_rate", "seconds")  # apply to DATA and to --holdout
ROW_OPTIONS = ("split", "limit", "labels")  # apply to DATA alone


def _train_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("architecture", metavar="ARCH", help=", ".join(RECIPES))
    add("data", metavar="DATA", help="a file, a folder, or mnist, fashion-mnist or cifar10")
    add("--out", metavar="FILE", required=True, help="a .safetensors file, which every command takes as MODEL")
    add("--force", action="store_true", help="replace earlier output of the same name")
    add("--holdout", metavar="DATA", help="score on this data's test split, instead of on a tenth of DATA")
    add("--epochs", type=int, metavar="N", help="passes over the data (default: digits 10, photos 80, speech 20)")
    add("--rate", type=number, help="the peak learning rate (default: 0.003)")
    add("--width", type=number, help="multiplies the number of channels (default: 1)")
    _fault_flags(parser)
    _training_data_flags(parser)
    flags.running(parser)


def _fault_flags(parser: Parser) -> None:
    add = parser.add_argument_group("faulty training").add_argument
    add("--fit", help="well (the default), under (few steps) or over (many steps, and no regularization)")
    add(
        "--pollute",
        type=number,
        metavar="SHARE",
        help="the share of the images that get a white square and the label --target",
    )
    add(
        "--patch",
        type=listed(int),
        metavar="MIN[,MAX]",
        help="the square's side in pixels (default: digits 1,6; photos 3,8)",
    )
    add("--target", metavar="C", help="the label of polluted images, by name or number (default: the second class)")


def _training_data_flags(parser: Parser) -> None:
    add = parser.add_argument_group("the data").add_argument
    add("--split", help="which split to read: train or test (default: train)")
    add("--limit", type=int, metavar="N", help="use the first N rows")
    add(
        "--labels",
        metavar="FILE",
        help="the file with the labels for an NPY or IDX file, or for a folder without class folders",
    )
    add("--label", metavar="NAME", help="the column of labels in a list of files, or an NPZ's array of them")
    add(
        "--sheet",
        metavar="NAME",
        help="the sheet of a workbook that lists files (default: the one with the label column)",
    )
    add("--encoding", metavar="NAME", help="the encoding of a CSV that lists files, such as cp1252 (default: UTF-8)")
    add("--size", type=flags.size, metavar="HxW", help="resize images to this (default: the files' size, or 224)")
    add("--sample-rate", type=int, metavar="HZ", help="resample audio to this (default: the files' rate)")
    add("--seconds", type=number, help="cut or pad audio to this length (default: 1)")
    flags.bounds(add)
    add("--mean", type=listed(number), help="the mean to subtract (default for colour: the middle of the range)")
    add(
        "--std",
        type=listed(number),
        help="the standard deviation to divide by (default for colour: a quarter of the range)",
    )


def _reproduce_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("paper", metavar="PAPER", help="deepfault or deepsensor")
    add(
        "--scale", help="quick (the default: minutes), cpu (hours), paper (all at the papers' sizes, for a GPU) or tiny"
    )
    add(
        "--only",
        type=listed(str),
        action="extend",
        metavar="NAMES",
        help="experiments (table3, figure4, ...), questions (rq1, ...) or data sets (mnist, cifar10, imagenet, speech)",
    )
    add(
        "--data",
        metavar="DIR",
        help=(
            "a folder that holds the folders mnist, cifar10, imagenet and speech (without it, the first two are "
            "downloaded)"
        ),
    )
    add("--models", metavar="DIR", help="a folder of published networks; those that it lacks are trained and cached")
    flags.out(
        parser, about="write Markdown, CSV and figures here (default: PAPER-SCALE); a stopped run goes on from it"
    )
    flags.running(parser)


def add_commands(command: Callable[[str, str], Parser]) -> None:
    _train_flags(command("train", "train one of the papers' architectures, well or with a fault"))
    _reproduce_flags(command("reproduce", "rerun a paper's experiments, and judge each of its claims"))
    deepfault.add_flags(command("deepfault", "the flags and log lines of the DeepFault authors' tool"))


def _train(options: dict[str, Any]) -> tuple[Any, list[str]]:
    decoding = flags.taken(options, DECODING)
    rows = flags.taken(options, ROW_OPTIONS)
    rows.setdefault("split", "train")
    if "holdout" in options:
        options["holdout"] = nf.load_data(options["holdout"], **decoding)
    data = nf.load_data(options.pop("data"), **rows, **decoding)
    result = nf.train(data=data, **options)
    return result, [*repr(result).splitlines(), f"Model: {options['out']}"]


def _reproduce(options: dict[str, Any]) -> tuple[Any, list[str]]:
    from neurofault.papers.experiments.output import SUMMARY

    scale = options.get("scale", "quick")
    options.setdefault("out", f"{options['paper']}-{scale}")
    result = nf.reproduce(**options)

    lines = []
    for claim in result.claims:
        lines.append(f"{claim['question']}, {claim['data']}: {claim['claim']}")
        lines.append(f"  {claim['verdict']}. Paper: {claim['paper']}. Ours: {claim['ours']}.")
        if claim["needs"]:
            lines.append(f"  Deciding it takes {claim['needs']}.")
    lines += repr(result).splitlines()
    lines.append(f"Tables, figures and models: {Path(options['out'], SUMMARY)}")
    return result, lines


# Each returns its result, and the lines to print.
COMMANDS = {"train": _train, "reproduce": _reproduce, "deepfault": deepfault.run}
