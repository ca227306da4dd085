"""The sound networks, in four sets. No two sets share a network or a drawn table."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import soundfile
import transformers
from sklearn import datasets

import neurofault as nf
from benchmarks.cases.networks import cnn, mlp, separable, temporal
from benchmarks.diagnosis.setups import Recipe, Rows, Setup, trained
from benchmarks.subjects import IMAGENET, SHARED

ROWS = 1000
GREY = [{"mean": 0.1307, "std": 0.3081}, {"bounds": (-1, 1)}, {"mean": 0.15, "std": 0.35}, {"mean": 0.5, "std": 0.25}]
PUBLISHED = [
    ("models/mnist-8.onnx", 255),
    ("models/mnist-net_256x2.onnx", 1),
    ("models/keras/mnist_test_model_6_25_leaky_relu.json", 1),
    ("models/keras/lenet4.json", 1),
]
DIGIT_LABELS = np.array([[n % 2, n > 4, n in (0, 6, 8, 9), n in (1, 4, 7)] for n in range(10)], np.int64)
TOPICS = [[f"{topic}{letter}" for letter in "abcdefghijklmnop"] for topic in ("sport", "food", "money", "travel")]
FILLERS = [f"filler{a}{b}" for a in "abcdef" for b in "abcdefgh"]


@cache
def _images(name: str, split: str) -> Rows:
    data = nf.load_data(SHARED / "data" / name, split=split)
    return np.array(data.x[:10_000]), np.array(data.y[:10_000], np.int64)


def images(name: str, part: int, draw: int) -> tuple[Rows, Rows]:
    x, y = _images(name, "test")
    rows = np.random.default_rng(draw + 100 * (part // 3)).permutation(np.arange(part % 3, len(y), 3))[:ROWS]
    return (x[rows], y[rows]), _images(name, "train")


def parted(x: np.ndarray, y: np.ndarray, rows: int, seed: int) -> tuple[Rows, Rows]:
    data, train = np.split(np.random.default_rng(seed).permutation(len(y)), [rows])
    return (x[data], y[data]), (x[train], y[train])


def in_own_units(x: np.ndarray, seed: int) -> np.ndarray:
    """Columns that differ in scale by powers of ten, of which some are skewed."""
    draw = np.random.default_rng(seed)
    x = (x - x.mean(0)) / x.std(0)
    x[:, 1::3] = np.exp(x[:, 1::3] / 2)
    return ((x + draw.uniform(0.5, 6, x.shape[1])) * 10 ** draw.uniform(-2, 3, x.shape[1])).astype(np.float32)


def table(name: str, task: str, rows: tuple[Rows, Rows], build: Callable, **options: object) -> Setup:
    x = rows[1][0]
    std = x.std(0)
    scaling = {"mean": x.mean(0).tolist(), "std": (std + (std == 0)).tolist()}
    columns = tuple(f"column {chr(ord('a') + 7 * place % 26)}{place}" for place in range(x.shape[1]))
    return Setup(name, "table", task, *rows, scaling | options, build, columns=columns)


def classes(count: int, seed: int, apart: float, shares: list[float] | None = None) -> tuple[Rows, Rows]:
    x, y = datasets.make_classification(
        5000, 12, n_informative=8, n_classes=count, weights=shares, class_sep=apart, flip_y=0, random_state=seed
    )
    return parted(in_own_units(x, seed), y, ROWS, seed)


def bundled(name: str, rows: int, seed: int) -> tuple[Rows, Rows]:
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return parted(x.astype(np.float32), y, rows, seed)


def friedman(seed: int) -> tuple[Rows, Rows]:
    x, y = datasets.make_friedman1(5000, 8, noise=0.5, random_state=seed)
    return parted(in_own_units(x, seed), ((y - y.mean()) / y.std()).astype(np.float32)[:, None], ROWS, seed)


def tags(seed: int) -> tuple[Rows, Rows]:
    draw = np.random.default_rng(seed)
    y = (draw.random((5000, 5)) < 0.3).astype(np.int64)
    x = y @ draw.normal(size=(5, 14)) + 0.7 * draw.normal(size=(5000, 14))
    return parted(in_own_units(x, seed), y, ROWS, seed)


def with_targets(rows: tuple[Rows, Rows], targets: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> tuple[Rows, Rows]:
    return tuple((x, targets(x, y)) for x, y in rows)


def ink(x: np.ndarray, _: np.ndarray) -> np.ndarray:
    """How much more of a digit's ink lies in its upper half than in its lower half."""
    return ((x[:, :14].mean((1, 2)) - x[:, 14:].mean((1, 2))) / 8).astype(np.float32)[:, None]


@cache
def speech(task: str, seed: int) -> tuple[Rows, Rows]:
    """The first 0.6 seconds of each spoken digit, labelled by `digit` or by `speaker`."""
    files = sorted((SHARED / "data/speech").glob("*/*.wav"))
    x = np.stack([soundfile.read(file, 4800, dtype="float32", fill_value=0)[0] for file in files])
    y = np.unique([file.name.split("_")[task == "speaker"] for file in files], return_inverse=True)[1]
    return parted(x, y, 600, seed)


def texts(seed: int) -> tuple[Rows, Rows]:
    """Made-up sentences. Each has four words of some topic, mostly of its own, among fillers."""
    draw = np.random.default_rng(seed)
    y = draw.integers(len(TOPICS), size=3600)
    sentences = []
    for label in y:
        topics = np.where(draw.random(4) < 0.8, label, draw.integers(len(TOPICS), size=4))
        words = [*(draw.choice(TOPICS[topic]) for topic in topics), *draw.choice(FILLERS, draw.integers(3, 8))]
        sentences.append(" ".join(draw.permutation(words)))
    return parted(np.array(sentences, object), y, 600, seed)


def tokenizer(seed: int, more: int = 0, pad: int = 0) -> transformers.BertTokenizer:
    """It has `more` words than the texts, or fewer, and pads with the token `pad`."""
    known = [*FILLERS, *np.ravel(TOPICS), *(f"other{number}" for number in range(more))]
    words = np.random.default_rng(seed).permutation(known).tolist()[: len(FILLERS) + np.size(TOPICS) + more]
    tokens = ["[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    tokens.insert(pad, "[PAD]")
    return transformers.BertTokenizer(vocab={token: number for number, token in enumerate(tokens)})


def bert(width: int) -> transformers.BertForSequenceClassification:
    config = transformers.BertConfig(
        vocab_size=len(tokenizer(0)),
        hidden_size=width,
        intermediate_size=width,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=32,
        num_labels=len(TOPICS),
        initializer_range=0.15,
    )
    return transformers.BertForSequenceClassification(config)


def distilbert(width: int) -> transformers.DistilBertForSequenceClassification:
    sizes = {"dim": width, "hidden_dim": 2 * width, "n_layers": 1, "n_heads": 2, "max_position_embeddings": 32}
    config = transformers.DistilBertConfig(vocab_size=len(tokenizer(0)), num_labels=len(TOPICS), **sizes)
    return transformers.DistilBertForSequenceClassification(config)


def gpt2(width: int) -> transformers.GPT2ForSequenceClassification:
    sizes = {"n_embd": width, "n_layer": 1, "n_head": 2, "n_positions": 32}
    tokens = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    config = transformers.GPT2Config(vocab_size=len(tokenizer(0)), num_labels=len(TOPICS), **sizes, **tokens)
    return transformers.GPT2ForSequenceClassification(config)


def published(file: str, rows: tuple[Rows, Rows], **options: object) -> Setup:
    return Setup((SHARED / file).stem, "image", "classification", *rows, options, file=SHARED / file, is_quick=False)


def plans(part: int) -> list[Setup]:
    """Sets 0 to 2 are for tuning, and set 3 for the report. They differ in widths, scalings, data and random seeds."""
    seed = 100 * part
    more = 8 * part
    kind = "classification"
    mnist = partial(images, "mnist", part)
    cifar = partial(images, "cifar10", part)
    grey = GREY[part]
    colour = [{"mean": 0.5, "std": 0.5}, IMAGENET, {"mean": [0.49, 0.48, 0.45], "std": [0.25, 0.24, 0.26]}][part % 3]
    slow = {"is_quick": False, "recipe": Recipe(1200, 8e-3)}
    dense = partial(mlp, 784, 48 + more, 32)
    heard = ["digit", "speaker"][part % 2]
    return [
        Setup("mnist-dense", "image", kind, *mnist(1), grey, partial(dense, classes=10), Recipe(900, 3e-3)),
        Setup("mnist-cnn", "image", kind, *mnist(2), grey, partial(cnn, 1, 6, 12 + more // 2), **slow),
        Setup("mnist-separable", "image", kind, *mnist(3), grey, partial(separable, 1, 12, 24, 32 + more), **slow),
        Setup("cifar-separable", "image", kind, *cifar(4), colour, partial(separable, 3, 16, 32, 48 + more), **slow),
        published(PUBLISHED[part][0], mnist(6), bounds=(0, PUBLISHED[part][1])),
        table("two classes", kind, classes(2, seed + 1, 1.0), partial(mlp, 12, 32 + more, 16, classes=2)),
        table("four classes", kind, classes(4, seed + 2, 1.3), partial(mlp, 12, 32 + more, 24, classes=4)),
        table("nine classes", kind, classes(9, seed + 3, 2.0), partial(mlp, 12, 48, 32 + more, classes=9, norm=True)),
        table("uneven", kind, classes(3, seed + 4, 1.3, [0.8, 0.15]), partial(mlp, 12, 24 + more, 24, classes=3)),
        table("small digits", kind, bundled("digits", 600, seed), partial(mlp, 64, 40 + more, classes=10, norm=True)),
        table("friedman", "regression", friedman(seed + 5), partial(mlp, 8, 48 + more, 24, classes=1), tolerance=0.3),
        Setup(
            "ink",
            "image",
            "regression",
            *with_targets(mnist(7), ink),
            grey | {"tolerance": 0.1},
            partial(dense, classes=1),
            Recipe(1500, 2e-3),
        ),
        table("tags", "multi-label", tags(seed + 6), partial(mlp, 14, 32 + more, 24, classes=5, norm=bool(part))),
        Setup(
            "digit tags",
            "image",
            "multi-label",
            *with_targets(mnist(8), lambda _, y: DIGIT_LABELS[y]),
            grey,
            partial(dense, classes=4),
            Recipe(900, 3e-3),
        ),
        Setup("digit features", "image", "embedding", *mnist(9), grey, partial(dense, classes=10), Recipe(900, 3e-3)),
        table(
            "table features",
            "embedding",
            classes(6, seed + 7, 2.0),
            partial(mlp, 12, 32, 24 + more, classes=6, norm=True),
        ),
        Setup(
            f"spoken {heard}s",
            "audio",
            kind,
            *speech(heard, seed),
            {},
            partial(temporal, 32, 32, classes=[10, 6][part % 2]),
            Recipe(500),
            sample_rate=8000,
        ),
        Setup(
            "topics",
            "text",
            kind,
            *texts(seed),
            {"tokenizer": tokenizer(seed)},
            partial(bert, 24 + more),
            Recipe(400, 4e-3),
        ),
    ]


def further_plans(part: int) -> list[Setup]:
    """Other architectures for the causes that only text models, regressions or models of several labels can have."""
    seed = 100 * part
    more = 8 * part
    convolutions = partial(cnn, 1, 6, 8 + more // 2)
    slow = {"is_quick": False, "recipe": Recipe(700, 5e-3)}
    tagged = with_targets(images("mnist", part, 10), lambda _, y: DIGIT_LABELS[y])
    inked = with_targets(images("mnist", part, 11), ink)
    of_text = {"options": {"tokenizer": tokenizer(seed)}, "recipe": Recipe(400, 3e-3)}
    return [
        Setup("tags-cnn", "image", "multi-label", *tagged, GREY[part], partial(convolutions, classes=4), **slow),
        table("deep tags", "multi-label", tags(seed + 8), partial(mlp, 14, 24, 24, 16 + more, classes=5, dropout=0.1)),
        Setup(
            "ink-cnn",
            "image",
            "regression",
            *inked,
            GREY[part] | {"tolerance": 0.3},
            partial(convolutions, classes=1),
            **slow,
        ),
        Setup(
            "topics-distilbert",
            "text",
            "classification",
            *texts(seed + 1),
            build=partial(distilbert, 16 + more),
            **of_text,
        ),
        Setup("topics-gpt2", "text", "classification", *texts(seed + 2), build=partial(gpt2, 16 + more), **of_text),
    ]


def small_plans(part: int) -> list[Setup]:
    """These have too few rows for most faults to show, and serve as healthy cases."""
    setups = []
    for name, rows, columns, count in (("iris", 75, 4, 3), ("wine", 90, 13, 3), ("breast_cancer", 250, 30, 2)):
        build = partial(mlp, columns, 16 + 8 * part, classes=count)
        setups.append(table(name, "classification", bundled(name, rows, part), build))
    return setups


@cache
def sound(part: int, number: int) -> Setup:
    setup = all_plans(part)[number]
    return setup if setup.file else trained(setup, seed=part)


@cache
def all_plans(part: int) -> list[Setup]:
    return [*plans(part), *further_plans(part), *small_plans(part)]
