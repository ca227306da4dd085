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
    group.add_argument("--seed", type=int, help="the random seed for all random choices (default: 0)")
    group.add_argument("--device", help="where to run: cpu, cuda, cuda:1, ... (default: CUDA if there is a GPU)")
    group.add_argument(
        "--batch-size", type=int, metavar="N", help="inputs per forward pass (default: chosen for the model)"
    )
    group.add_argument("--json", action="store_true", help="print one JSON object and nothing else")


def bounds(add: Callable[..., object]) -> None:
    about = "the range that the model expects of its inputs (default: 0 1)"
    add("--bounds", nargs=2, type=number, metavar=("LO", "HI"), help=about)


def model(parser: Parser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file, file.py:name, a folder, hf:name or timm:name")
    group = parser.add_argument_group("the model")
    group.add_argument(
        "--weights",
        metavar="FILE",
        help="the weights for file.py:name or a Keras JSON file: a state dict, safetensors, shards or H5",
    )
    group.add_argument(
        "--weights-key",
        type=unescaped_name,
        metavar="KEY",
        help="which weights to take from a checkpoint that has several, such as ema",
    )
    group.add_argument(
        "--trust", action="store_true", help="allow pickles and other formats that can run code when they are loaded"
    )
    bounds(group.add_argument)
    group.add_argument(
        "--mean", type=listed(number), help="the mean to subtract from the inputs: one number, or one per channel"
    )
    group.add_argument(
        "--std", type=listed(number), help="the standard deviation to divide them by: one number, or one per channel"
    )
    group.add_argument(
        "--classes", type=listed(str), metavar="NAMES", help="the class names, in the order of the model's outputs"
    )
    group.add_argument(
        "--output", type=unescaped_name, metavar="KEY", help="which output is the prediction, if the model has several"
    )
    group.add_argument(
        "--tolerance", type=number, help="for a regression, the largest error that still counts as right"
    )
    group.add_argument("--target-mean", type=listed(number), metavar="MEAN", help="add this to a regression's outputs")
    group.add_argument(
        "--target-std",
        type=listed(number),
        metavar="STD",
        help="multiply a regression's outputs by this, before --target-mean",
    )
    group.add_argument(
        "--target-transform", metavar="NAME", help="log or log1p, if the model was trained on such targets"
    )
    group.add_argument(
        "--input-shape",
        type=listed(int),
        metavar="SHAPE",
        help="the shape of one input, such as 3,224,224; for text, the most tokens",
    )
    group.add_argument(
        "--channels", metavar="ORDER", help="the colour order that the model expects: rgb or bgr (default: rgb)"
    )
    group.add_argument("--transpose", action=argparse.BooleanOptionalAction, help="swap the height and width of images")
    group.add_argument(
        "--invert", action=argparse.BooleanOptionalAction, help="invert images, so that light becomes dark"
    )
    group.add_argument(
        "--columns",
        type=listed(str),
        metavar="NAMES",
        help="the columns of a table, in the order that the model expects",
    )
    group.add_argument(
        "--transformer",
        metavar="FILE",
        help="a pickle of the fitted scikit-learn transformer for a table; needs --trust",
    )
    group.add_argument(
        "--tokenizer", metavar="NAME", help="the tokenizer, as a folder or a name on the hub (default: the model's own)"
    )
    group.add_argument("--swap-inputs", type=listed(str), metavar="A,B", help="swap two of the model's inputs, by name")
    group.add_argument(
        "--multi-label",
        action="store_true",
        help="treat each output as a separate label (default: read from the labels)",
    )
    group.add_argument("--task", help=f"{', '.join(reversed(TASKS))} (default: read from the model and the labels)")
    group.add_argument(
        "--pooling", metavar="HOW", help=f"how to pool a row's tokens into one embedding: {', '.join(POOLINGS)}"
    )
    group = parser.add_argument_group("a detector")
    group.add_argument(
        "--decode", metavar="FILE.py:NAME", help="your function that turns the model's outputs into boxes and scores"
    )
    group.add_argument(
        "--score-threshold", type=number, metavar="SCORE", help="drop boxes with a lower score (default: 0.01)"
    )
    group.add_argument(
        "--nms", type=number, metavar="IOU", help="the IoU threshold of non-maximum suppression (default: 0.65)"
    )
    group.add_argument(
        "--output-boxes",
        metavar="FORMAT",
        help="the format of the model's boxes, as for --box-format (default: that of its head)",
    )
    group.add_argument(
        "--output-frame",
        metavar="HOW:SIDE",
        help="a resizing inside the model that its boxes do not undo, such as letterbox:640",
    )


def data(parser: Parser, name: str = "DATA", optional: bool = False) -> None:
    is_suite = name != "DATA"
    about = "failures.npz, or its run folder" if is_suite else "a file, a folder, or mnist, fashion-mnist or cifar10"
    if optional:
        about += " (optional)"
    # With nargs="?", argparse would miss a DATA that stands after a flag.
    parser.add_argument("data", metavar=name, help=about).required = not optional
    group = parser.add_argument_group("the data")
    group.add_argument("--split", help="which split to read: test or train (default: test)")
    group.add_argument("--limit", type=int, metavar="N", help="use the first N rows")
    group.add_argument(
        "--labels",
        metavar="FILE",
        help="the file with the labels for an NPY or IDX file, or for a folder without class folders",
    )
    group.add_argument(
        "--label",
        type=unescaped_name,
        metavar="NAME",
        help="the column or array that has the labels; give a,b,c for multi-label data",
    )
    group.add_argument(
        "--text", type=listed(str), metavar="COLUMN", help="the column that has the text; give FIRST,SECOND for pairs"
    )
    group.add_argument(
        "--inputs", type=listed(str), metavar="NAMES", help="the arrays of an NPZ file, for a model with several inputs"
    )
    group.add_argument(
        "--sheet",
        type=unescaped_name,
        metavar="NAME",
        help="the sheet of a workbook (default: the one with the label column)",
    )
    group.add_argument(
        "--encoding", metavar="NAME", help="the encoding of a CSV file, such as cp1252 or utf-16 (default: UTF-8)"
    )
    group.add_argument(
        "--freeze", type=listed(str), action="extend", metavar="COLUMNS", help="columns that a search must not change"
    )
    group.add_argument(
        "--drop",
        type=listed(str),
        action="extend",
        metavar="COLUMNS",
        help="columns to leave out, since they are not inputs",
    )
    group.add_argument(
        "--group",
        type=listed(str),
        action="extend",
        metavar="COLUMNS",
        help="columns that are not inputs, and by which accuracy is reported",
    )
    group.add_argument("--size", type=size, metavar="HxW", help="resize images to this (default: the model's size)")
    group.add_argument(
        "--sample-rate",
        type=int,
        metavar="HZ",
        help="resample audio to this (default: the model's rate, or the files')",
    )
    group.add_argument("--seconds", type=number, help="cut or pad audio to this length (default: the model's, or 1)")
    group.add_argument(
        "--resize",
        metavar="HOW",
        help="how to resize images: crop (the default) keeps the aspect ratio, and squeeze does not; for boxes and "
        "masks: letterbox, letterbox-middle or squeeze",
    )
    group.add_argument(
        "--crop", type=number, metavar="SHARE", help="the share of each side that a centre crop keeps (default: 1)"
    )
    group.add_argument(
        "--kind", help="what the inputs are: image, audio, table or array (default: guessed from their shape)"
    )
    group.add_argument(
        "--max-value",
        type=int,
        metavar="N",
        help="the stored integer that maps to the upper bound; 0 turns scaling off (default: 255 for pixels)",
    )
    group = parser.add_argument_group("boxes and masks")
    group.add_argument("--masks", metavar="FOLDER", help="the folder of PNG masks, which have the names of the images")
    group.add_argument(
        "--ignore", type=listed(int), metavar="VALUES", help="mask values that are not scored (default: 255)"
    )
    group.add_argument(
        "--smoothed-masks", action="store_true", help="ignore the edges in masks that were resized with interpolation"
    )
    group.add_argument(
        "--box-format",
        metavar="FORMAT",
        help=(
            f"how the labelled boxes are written: {', '.join(BOX_ORDERS)}, in pixels or with {SHARES} after it "
            f"(default: as the file's format says)"
        ),
    )
    group.add_argument(
        "--pad", type=int, metavar="GREY", help="the grey level of a letterbox's padding, from 0 to 255 (default: 114)"
    )


def out(
    parser: Parser, metavar: str = "DIR", about: str = "write the run folder here; a stopped run goes on from it"
) -> None:
    parser.add_argument("--out", metavar=metavar, help=about)
    parser.add_argument("--force", action="store_true", help="replace earlier output of the same name")


def cluster(parser: Parser) -> None:
    parser.add_argument("--workers", type=int, metavar="N", help="spread the work over N local Dask workers")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="spread the work over an existing Dask cluster")


def distance(parser: Parser, with_norm: bool = False) -> None:
    about = (
        "the largest change, as a share of the input range or of a text's words (default: 0.1; colour images 2/255; "
        "tables 0.05; audio 0.0005; text 0.2)"
    )
    parser.add_argument("--distance", type=number, help=about)
    if with_norm:
        parser.add_argument("--norm", help="the norm of the distance: linf or l2 (default: linf)")


def focus(parser: Parser, confusion: bool = True) -> None:
    parser.add_argument(
        "--class",
        type=unescaped_name,
        dest="only_class",
        metavar="C",
        help="use only the rows with this label, by name or number",
    )
    if confusion:
        parser.add_argument(
            "--confusion",
            type=unescaped_name,
            metavar="A:B",
            help="use only the mistakes in which class A is predicted as B",
        )


def gate(parser: Parser, default: str) -> None:
    parser.add_argument(
        "--min-accuracy",
        type=number,
        metavar="SHARE",
        help=f"exit with 1 if accuracy is below this (default: {default})",
    )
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
            text += f" (default: {setting.default:g})"
        elif isinstance(setting.default, str):
            text += f" (default: {setting.default})"
        methods_by_text.setdefault(text, []).append(method)
    return "; ".join(f"[{', '.join(names)}] {text}" for text, names in methods_by_text.items())


def _parser_of(kind: object) -> Callable[[str], Any]:
    if kind in (int, int | None):
        return int
    return str if kind is str else number


def taken(options: Arguments, names: tuple[str, ...]) -> Arguments:
    """Moves the named options, where they were given, into a dictionary of their own."""
    return {name: options.pop(name) for name in names if name in options}
