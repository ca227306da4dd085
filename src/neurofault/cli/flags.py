"""Flags that several commands share. A flag that is not given is left out, so that `api` owns the defaults."""

import argparse
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import Field, fields
from fractions import Fraction
from pathlib import Path
from typing import Any, NoReturn, get_type_hints

from neurofault.core.errors import InputError
from neurofault.core.escapes import split_names, unescaped_name
from neurofault.core.options import BOX_ORDERS, POOLINGS, SHARES, Method, flag
from neurofault.tasks.choice import TASKS

Parser = argparse.ArgumentParser
Arguments = dict[str, Any]  # the flags that were given, as the keywords of a function
DATA_OPTIONS = (
    "split", "limit", "labels", "label", "sheet", "encoding", "freeze", "drop", "size", "sample_rate", "seconds",
    "crop", "resize", "kind", "max_value", "group", "text", "inputs", "masks", "pad", "box_format", "ignore",
    "smoothed_masks",
)  # fmt: skip
MODEL_OPTIONS = (
    "weights", "weights_key", "trust", "bounds", "mean", "std", "classes", "output", "tolerance", "input_shape",
    "channels", "transpose", "invert", "columns", "transformer", "multi_label", "task", "pooling", "tokenizer",
    "swap_inputs", "target_mean", "target_std", "target_transform", "decode", "score_threshold", "nms",
    "output_boxes", "output_frame",
)  # fmt: skip


class Strict(Parser):
    def __init__(self, **options: Any) -> None:
        options |= {"argument_default": argparse.SUPPRESS, "formatter_class": argparse.RawDescriptionHelpFormatter}
        super().__init__(allow_abbrev=False, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # or -0.5,0.2 and -1e3 would be taken for flags

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Reads `--mean 0.5 0.5 0.5` as a list. With nargs="+", argparse would take MODEL for a number too."""
        if "--mean" not in self._option_string_actions:
            return super().parse_known_args(args, namespace)
        words: list[str] = []
        joined = []
        for word in args:
            after_value = words[-2:-1] in (["--mean"], ["--std"]) or re.match("--(mean|std)=", "".join(words[-1:]))
            if after_value and re.fullmatch(r"[-+]?\.?\d[-+\d.,/eE]*", word):
                words[-1] = f"{words[-1].rstrip(',')},{word}"
                joined.append(word)
            else:
                words.append(word)
        if any(Path(word).exists() for word in joined):  # DATA may be a folder such as 2024
            with suppress(InputError):
                parsed, unknown = super().parse_known_args(args, namespace)
                if not unknown:
                    return parsed, unknown
        return super().parse_known_args(words, namespace)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def number(text: str) -> float:
    """Such as 0.03 or 8/255."""
    try:
        return float(Fraction(text))
    except (ZeroDivisionError, OverflowError):
        raise ValueError(text) from None


def listed(kind: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    def parse(text: str) -> list[Any]:
        return [kind(part) for part in split_names(text)]

    parse.__name__ = "comma-separated"
    return parse


def size(text: str) -> tuple[int, int]:
    height, _, width = text.lower().replace(",", "x").partition("x")
    return int(height), int(width or height)


def running(parser: Parser) -> None:
    group = parser.add_argument_group("running")
    group.add_argument("--seed", type=int, help="of all random choices (0)")
    group.add_argument("--device", help="cpu, cuda, cuda:1, ... (CUDA if there is one)")
    group.add_argument("--batch-size", type=int, metavar="N", help="inputs per pass (sized to the model)")
    group.add_argument("--json", action="store_true", help="print one JSON object and nothing else")


def model(parser: Parser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file, file.py:name, a folder, hf:name or timm:name")
    group = parser.add_argument_group("the model")
    group.add_argument(
        "--weights", metavar="FILE", help="for file.py:name or Keras JSON: a state dict, safetensors, shards or H5"
    )
    group.add_argument(
        "--weights-key", type=unescaped_name, metavar="KEY", help="which of a checkpoint's sets of weights, such as ema"
    )
    group.add_argument("--trust", action="store_true", help="allow formats that can run code when loaded")
    group.add_argument("--bounds", nargs=2, type=number, metavar=("LO", "HI"), help="the range of the inputs (0 1)")
    group.add_argument("--mean", type=listed(number), help="subtracted from the inputs; one, or one per channel")
    group.add_argument("--std", type=listed(number), help="divides the inputs; one, or one per channel")
    group.add_argument("--classes", type=listed(str), metavar="NAMES", help="the names of the outputs, in order")
    group.add_argument(
        "--output", type=unescaped_name, metavar="KEY", help="which of several outputs is the prediction"
    )
    group.add_argument("--tolerance", type=number, help="regression: an error above this is a failure")
    group.add_argument("--target-mean", type=listed(number), metavar="MEAN", help="added to a regression's outputs")
    group.add_argument("--target-std", type=listed(number), metavar="STD", help="multiplies them, before --target-mean")
    group.add_argument("--target-transform", metavar="NAME", help="log or log1p, if it was trained on such targets")
    group.add_argument(
        "--input-shape", type=listed(int), metavar="SHAPE", help="of one input, such as 3,224,224; or the most tokens"
    )
    group.add_argument("--channels", metavar="ORDER", help="bgr reverses the colours of images (rgb)")
    group.add_argument("--transpose", action=argparse.BooleanOptionalAction, help="swap the height and width of images")
    group.add_argument("--invert", action=argparse.BooleanOptionalAction, help="turn light to dark in images")
    group.add_argument("--columns", type=listed(str), metavar="NAMES", help="a table's columns, in the model's order")
    group.add_argument("--transformer", metavar="FILE", help="a fitted scikit-learn transformer for a table; a pickle")
    group.add_argument("--tokenizer", metavar="NAME", help="of a text model: a folder, or a name on the hub (its own)")
    group.add_argument("--swap-inputs", type=listed(str), metavar="A,B", help="two inputs that have changed places")
    group.add_argument("--multi-label", action="store_true", help="each output is a label of its own (by the labels)")
    group.add_argument("--task", help=f"{', '.join(reversed(TASKS))} (as the model and the labels show)")
    group.add_argument("--pooling", metavar="HOW", help=f"makes one embedding of a row's tokens: {', '.join(POOLINGS)}")
    group = parser.add_argument_group("a detector")
    group.add_argument(
        "--decode", metavar="FILE.py:NAME", help="a function that reads boxes and scores from its outputs"
    )
    group.add_argument("--score-threshold", type=number, metavar="SCORE", help="drop boxes with a lower score (0.01)")
    group.add_argument("--nms", type=number, metavar="IOU", help="drop boxes that overlap a better one by more (0.65)")
    group.add_argument(
        "--output-boxes", metavar="FORMAT", help="how it writes boxes, as for --box-format (by its head)"
    )
    group.add_argument("--output-frame", metavar="HOW:SIDE", help="a resizing that it does not undo, as letterbox:640")


def data(parser: Parser, name: str = "DATA", optional: bool = False) -> None:
    is_suite = name != "DATA"
    about = "failures.npz, or its run folder" if is_suite else "a file, a folder, or mnist, fashion-mnist or cifar10"
    if optional:
        about += " (optional)"
    # With nargs="?", argparse would miss a DATA that stands after a flag.
    parser.add_argument("data", metavar=name, help=about).required = not optional
    group = parser.add_argument_group("the data")
    group.add_argument("--split", help="test (the default) or train")
    group.add_argument("--limit", type=int, metavar="N", help="use the first N rows")
    group.add_argument("--labels", metavar="FILE", help="the labels of an NPY or IDX file, or of a flat folder")
    group.add_argument(
        "--label", type=unescaped_name, metavar="NAME", help="the column or array of labels; a,b,c for several labels"
    )
    group.add_argument("--text", type=listed(str), metavar="COLUMN", help="of a table's text; FIRST,SECOND for pairs")
    group.add_argument("--inputs", type=listed(str), metavar="NAMES", help="an NPZ's arrays, for several inputs")
    group.add_argument(
        "--sheet", type=unescaped_name, metavar="NAME", help="of a workbook (the only one with the column of labels)"
    )
    group.add_argument("--encoding", metavar="NAME", help="of a CSV, such as cp1252 or utf-16 (UTF-8)")
    group.add_argument(
        "--freeze", type=listed(str), action="extend", metavar="COLUMNS", help="columns that never change"
    )
    group.add_argument(
        "--drop", type=listed(str), action="extend", metavar="COLUMNS", help="columns that are not inputs"
    )
    group.add_argument(
        "--group", type=listed(str), action="extend", metavar="COLUMNS", help="not inputs: report accuracy by these"
    )
    group.add_argument("--size", type=size, metavar="HxW", help="of decoded images (the model's)")
    group.add_argument("--sample-rate", type=int, metavar="HZ", help="of decoded audio (the model's, or the files')")
    group.add_argument("--seconds", type=number, help="of decoded audio (the model's, or 1)")
    group.add_argument(
        "--resize",
        metavar="HOW",
        help="crop keeps the aspect ratio of images, squeeze does not (crop); for boxes and masks: letterbox, "
        "letterbox-middle or squeeze",
    )
    group.add_argument("--crop", type=number, metavar="SHARE", help="of a resized image's sides that is kept (1)")
    group.add_argument("--kind", help="of the inputs: image, audio, table or array (guessed from their shape)")
    group.add_argument(
        "--max-value",
        type=int,
        metavar="N",
        help="the stored whole number for the top of the bounds; 0 scales nothing (255 for pixels)",
    )
    group = parser.add_argument_group("boxes and masks")
    group.add_argument("--masks", metavar="FOLDER", help="of PNG files that have the names of the images")
    group.add_argument("--ignore", type=listed(int), metavar="VALUES", help="of masks, that are not judged (255)")
    group.add_argument("--smoothed-masks", action="store_true", help="they were resized with interpolation")
    group.add_argument(
        "--box-format",
        metavar="FORMAT",
        help=f"of the labels: {', '.join(BOX_ORDERS)}, in pixels or with {SHARES} after it (that of the file's format)",
    )
    group.add_argument("--pad", type=int, metavar="GREY", help="around a letterboxed image, from 0 to 255 (114)")


def out(
    parser: Parser, metavar: str = "DIR", about: str = "write the run folder here; a stopped run goes on from it"
) -> None:
    parser.add_argument("--out", metavar=metavar, help=about)
    parser.add_argument("--force", action="store_true", help="replace what is there")


def cluster(parser: Parser) -> None:
    parser.add_argument("--workers", type=int, metavar="N", help="spread the work over N local Dask workers")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="spread the work over an existing Dask cluster")


def distance(parser: Parser, with_norm: bool = False) -> None:
    about = (
        "the largest change, as a share of the input range (0.1; colour 2/255; tables 0.05; audio 0.0005), "
        "or of a text's words (0.2)"
    )
    parser.add_argument("--distance", type=number, help=about)
    if with_norm:
        parser.add_argument("--norm", help="of the distance: linf (the default) or l2")


def focus(parser: Parser, confusion: bool = True) -> None:
    parser.add_argument(
        "--class", type=unescaped_name, dest="only_class", metavar="C", help="only this true class, by name or number"
    )
    if confusion:
        parser.add_argument(
            "--confusion", type=unescaped_name, metavar="A:B", help="only the failures of class A that are taken for B"
        )


def gate(parser: Parser, default: str) -> None:
    parser.add_argument("--min-accuracy", type=number, metavar="SHARE", help=f"exit 1 below this accuracy ({default})")
    summaries(parser)


def summaries(parser: Parser) -> None:
    parser.add_argument("--junit", metavar="FILE", help="write the conditions as JUnit XML")
    parser.add_argument("--markdown", metavar="FILE", help="write a summary for a pull request")
    parser.add_argument("--private", action="store_true", help="print nothing that can quote the data, for a CI log")


def methods(
    parser: Parser,
    table: Mapping[str, type[Method]],
    default: str = "the first is the default, and file.py:name runs your own",
) -> None:
    """--method, and a flag for each setting of each method in the table."""
    parser.add_argument("--method", help=f"{', '.join(table)}; {default}")
    parser.epilog = "methods:\n" + "\n".join(f"  {name:<11} {row.__doc__}" for name, row in table.items())
    settings: dict[str, dict[str, Field]] = {}  # by the setting's name, and then by the methods that have it
    for method, row in table.items():
        for setting in fields(row):
            if setting.metadata:
                settings.setdefault(setting.name, {})[method] = setting

    group = parser.add_argument_group("options of single methods")
    for name, by_method in settings.items():
        method, setting = next(iter(by_method.items()))
        kind = get_type_hints(table[method])[name]
        about = _help(by_method)
        if kind is bool:
            group.add_argument(flag(name), action="store_true", help=about)
        elif isinstance(setting.default, tuple):
            group.add_argument(flag(name), nargs="+", help=about)
        else:
            group.add_argument(flag(name), type=_parser_of(kind), help=about)


def _help(by_method: Mapping[str, Field]) -> str:
    """Methods that mean the same by a flag share one text."""
    methods_by_text: dict[str, list[str]] = {}
    for method, setting in by_method.items():
        text = setting.metadata["help"]
        if setting.metadata["choices"]:
            text += f": {', '.join(setting.metadata['choices'])}"
        if type(setting.default) in (int, float):
            text += f" ({setting.default:g})"
        elif isinstance(setting.default, str):
            text += f" ({setting.default})"
        methods_by_text.setdefault(text, []).append(method)
    return "; ".join(f"[{', '.join(names)}] {text}" for text, names in methods_by_text.items())


def _parser_of(kind: object) -> Callable[[str], Any]:
    if kind in (int, int | None):
        return int
    return str if kind is str else number


def taken(options: Arguments, names: tuple[str, ...]) -> Arguments:
    """Moves the named options, where they were given, into a dictionary of their own."""
    return {name: options.pop(name) for name in names if name in options}
