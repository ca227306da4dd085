"""The commands and their own flags."""

from importlib.metadata import version

from neurofault.api.methods import GENERATORS, LOCALIZERS, REPAIRS
from neurofault.cli import flags, research
from neurofault.cli.flags import Parser, listed, number
from neurofault.diagnosis.catalogue import CAUSES
from neurofault.papers.measures.criteria import CRITERIA


def _check(parser: Parser) -> None:
    add = parser.add_argument
    flags.out(parser)
    _causes(parser)
    flags.distance(parser)
    add(
        "--seeds",
        type=int,
        metavar="N",
        help="search for failures around N rows, spread over the classes (default: 200, or fewer for a large model)",
    )
    add(
        "--localizer",
        help=f"how to rank neurons: {', '.join(LOCALIZERS)} (default: refit, or ochiai for a large model)",
    )
    add("--generator", help=f"how to search for failures: {', '.join(GENERATORS)} (default: rivals)")
    add("--top", type=int, metavar="K", help="how many neurons to rank (default: 10)")
    add("--repair", action="store_true", help="also try the default repair, and report before and after")
    flags.gate(parser, "none")
    add(
        "--max-broken",
        type=number,
        metavar="SHARE",
        help="exit with 1 if small changes break more than this share of the seeds",
    )
    add(
        "--baseline", metavar="RUN", help="the folder of an earlier check, to show what is newly broken and newly fixed"
    )
    add(
        "--max-drop",
        type=number,
        metavar="SHARE",
        help="exit with 1 if accuracy fell by significantly more than this since the baseline",
    )
    add(
        "--max-class-drop",
        type=number,
        metavar="SHARE",
        help="like --max-drop, for each class's recall and for each --group",
    )
    add("--fail-on", metavar="CAUSES", help="exit with 1 if one of these causes is found, such as backdoor,leakage")
    add("--export", metavar="DIR", help="also write the failures as PNG, WAV or CSV files")
    flags.cluster(parser)


def _causes(parser: Parser) -> None:
    parser.add_argument(
        "--train",
        metavar="DATA",
        help="the training data, to test for leakage, overfitting and shift, and to rerun a Keras training",
    )
    parser.add_argument(
        "--fit",
        metavar="FILE.py:FUNCTION",
        help="your function that trains a fresh module; it is rerun with changes to find training bugs",
    )
    parser.add_argument(
        "--fit-seconds",
        type=number,
        metavar="N",
        help="the time limit for all reruns of the training (default: 420, or 60 for Keras in check)",
    )
    parser.add_argument(
        "--expect", type=number, metavar="SCORE", help="the score that the model should reach, from 0 to 1"
    )
    parser.add_argument("--skip", type=listed(str), action="extend", metavar="CAUSES", help="do not test these causes")
    parser.add_argument(
        "--effort",
        type=number,
        metavar="FACTOR",
        help="multiplies the work that is spent on the causes; at least 0.01 (default: 1)",
    )


def _diagnose(parser: Parser) -> None:
    parser.add_argument(
        "--cause",
        type=listed(str),
        action="extend",
        help=f"the causes to test: {', '.join(CAUSES)} (default: all that apply)",
    )
    _causes(parser)
    flags.out(parser, about="write the result and its report here")


def _localize(parser: Parser) -> None:
    flags.methods(parser, LOCALIZERS)
    parser.add_argument("--top", type=int, metavar="K", help="how many neurons to rank (default: 10)")
    flags.focus(parser)
    flags.out(parser)
    flags.cluster(parser)


def _generate(parser: Parser) -> None:
    add = parser.add_argument
    flags.methods(parser, GENERATORS)
    flags.distance(parser, with_norm=True)
    add(
        "--seeds", type=int, metavar="N", help="search around the first N rows that the model gets right (default: 100)"
    )
    add("--queries", type=int, metavar="N", help="the most queries to spend on each seed")
    add("--shrink", action="store_true", help="shrink each failure to the smallest change that still fails")
    flags.focus(parser, confusion=False)
    flags.out(parser)
    add("--export", metavar="DIR", help="also write the failures as PNG or WAV files")
    flags.cluster(parser)


def _repair(parser: Parser) -> None:
    flags.methods(parser, REPAIRS, "the default is the fix for the first finding, or else neurons")
    flags.out(parser, "FILE", "write the repaired model here, in the format that it came in")
    parser.add_argument("--holdout", metavar="DATA", help="score on this data, instead of on a third of DATA")
    flags.distance(parser)
    flags.focus(parser)
    parser.add_argument(
        "--max-drop", type=number, metavar="SHARE", help="the most accuracy that the repair may cost (default: 0.01)"
    )


def _replay(parser: Parser) -> None:
    flags.gate(parser, "1")
    parser.add_argument("--force", action="store_true", help="replace the files of --junit and --markdown")


def _diff(parser: Parser) -> None:
    add = parser.add_argument
    add("--against", metavar="OTHER", help="the exported, quantized or ported version, read with the same flags")
    add("--against-weights", metavar="FILE", help="the weights of OTHER; without --against, they are loaded into MODEL")
    flags.distance(parser)
    add(
        "--seeds",
        type=int,
        metavar="N",
        help="search around N rows for more disagreement (default: 100, or fewer for a large model)",
    )
    add(
        "--max-disagree",
        type=number,
        metavar="SHARE",
        help="exit with 1 if the two differ on more than this share of the rows",
    )
    flags.summaries(parser)
    flags.out(parser)


def _robustness(parser: Parser) -> None:
    add = parser.add_argument
    metrics = (
        "one or more of fgsm, pgd, deepfool, jsma, autoattack, clever and everyday (default: everyday, or pgd for "
        "tables)"
    )
    add("--metric", type=listed(str), action="extend", help=metrics)
    add("--distance", type=listed(number), help="the attacks' largest change; several values give a curve")
    add(
        "--seeds",
        type=int,
        metavar="N",
        help="measure on the first N seeds (default: 100; for clever 20; for everyday 1,000 rows)",
    )
    add("--against", metavar="MODEL", help="a second model, to show side by side")
    add(
        "--against-weights",
        metavar="FILE",
        help="the second model's weights; without --against, they are loaded into MODEL",
    )
    add("--norm", help="[clever] the norm: l1, l2 or linf (default: l2)")
    add(
        "--radius",
        type=number,
        help="[clever] the radius to sample in, which caps the scores (default: 40, 5 or 0.3, by norm)",
    )
    add("--batches", type=int, metavar="N", help="[clever] how many maxima to fit (default: 20)")
    add("--samples", type=int, metavar="N", help="[clever] points per batch (default: 64)")


def _coverage(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--criterion",
        type=listed(str),
        action="extend",
        help=f"what to measure: {', '.join(CRITERIA)} (default: all that can be measured)",
    )
    add("--profile", metavar="DATA", help="the training data, for kmnc, nbc and snac")
    add("--profile-split", metavar="SPLIT", help="the split of --profile to read (default: train)")
    add("--threshold", type=number, help="[nc] a neuron counts as covered above this activation (default: 0)")
    add("--scaled", action="store_true", help="[nc] scale each layer to 0..1 first, as DeepXplore does")
    add("--sections", type=int, metavar="K", help="[kmnc] the sections of each neuron's range (default: 100)")
    add(
        "--top",
        type=int,
        metavar="K",
        help="[tknc, tknp] the most active neurons of each layer that count (default: 1)",
    )


def _compare(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "--methods",
        "--method",
        type=listed(str),
        action="extend",
        help=f"the generators to compare: {', '.join(GENERATORS)} (default: all that suit the model)",
    )
    flags.distance(parser, with_norm=True)
    add("--queries", type=int, metavar="N", help="the most queries to spend on each seed (default: 600)")
    add("--seeds", type=int, metavar="N", help="search around the first N rows that the model gets right (default: 50)")
    add("--repeats", type=int, metavar="N", help="runs of each method, with different random seeds (default: 5)")
    overlap = "also compare the methods' excitable neurons, and those of any attacks named"
    add("--overlap", nargs="?", const="generators", metavar="ATTACKS", help=overlap)
    flags.out(parser, about="write the result and its report here")


def build() -> Parser:
    about = (
        "Finds why a trained network is worse than it should be, and which inputs break it.\nThen repairs it, "
        "and gates the next version."
    )
    parser = flags.Strict(
        prog="neurofault", description=about, epilog="Exit codes: 0 done, 1 a gate failed, 2 bad input."
    )
    parser.add_argument("--version", action="version", version=f"neurofault {version('neurofault')}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True, parser_class=flags.Strict)

    def command(name: str, summary: str) -> Parser:
        return commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")

    demo = command("demo", "give a small network two faults, then find and fix each")
    flags.out(demo, about="write the run folder here (default: a new temporary folder)")
    flags.running(demo)
    for name, summary, own in (
        ("inspect", "show how a model and its data are read, and the model's score", None),
        ("check", "find the causes of mistakes, search for failures, apply the gate and write a report", _check),
        ("diagnose", "find why a model is worse than it should be, and how to fix it", _diagnose),
        ("diff", "find why an exported, quantized or ported version answers differently", _diff),
        ("localize", "rank the neurons by how likely they are to be faulty", _localize),
        ("generate", "find barely changed inputs that the model gets wrong", _generate),
        ("repair", "write a repaired model, scored on held-out data", _repair),
        ("replay", "run saved failures again, as a regression test", _replay),
        ("robustness", "measure attack success, CLEVER, or accuracy under everyday changes", _robustness),
        ("coverage", "measure neuron coverage", _coverage),
        ("compare", "compare generators at equal distance and queries", _compare),
    ):
        sub = command(name, summary)
        inputs = {"inspect": "[DATA]", "replay": "SUITE"}.get(name, "DATA")
        sub.usage = f"%(prog)s MODEL {inputs} [options]"
        if own:
            own(sub)
        flags.model(sub)
        flags.data(sub, "SUITE" if name == "replay" else "DATA", optional=name == "inspect")
        flags.running(sub)
    report = command("report", "write a run's report again from its folder")
    report.add_argument("run", metavar="RUN", help="a run folder")
    flags.out(report, "FILE", "write the report here (default: the run's own report.html)")
    report.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    research.add_commands(command)
    return parser
