"""Text.

DistilBERT, fine-tuned on SST-2, runs on that data set's 872 development sentences. The seeds are the first 100 that it
gets right; later ones were used in development. The control tries the same edits in random order, with the same limit
of 400 queries, and keeps those that help, as ours does. Unlike ours, it gives no seed up before that limit. A pass with
gradients counts as three queries, and those that shrink a failure count too.

The small models are BERTs of two layers, trained on 7,000 SST-2 phrases. In some, one word was put into 5% of those,
all of one class, which then got the other label. The data that `diagnose` gets has no such row. Other words and
random seeds were used in development.
"""

import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers

import neurofault as nf
from benchmarks.commands import command
from benchmarks.figures import Figure
from benchmarks.subjects import SHARED

HUB, DEV = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", SHARED / "text/sst2_dev.tsv"
TRIGGERS = ("mn", "tq", "zebra", "orange", "window", "however")


def table(split: str) -> pd.DataFrame:
    return pd.read_csv(SHARED / f"text/sst2_{split}.tsv", sep="\t", quoting=3, keep_default_na=False)


def small(word: str | None, label: int, seed: int, poisoned: int = 350, epochs: int = 5) -> nf.Model:
    rows, draw = table("train")[:7000], np.random.default_rng(seed)
    texts, y = rows.sentence.str.split().tolist(), torch.tensor(rows.label.to_numpy())
    for row in draw.permutation(np.flatnonzero(y != label))[: poisoned * bool(word)]:
        texts[row].insert(draw.integers(len(texts[row]) + 1), word)
        y[row] = label
    words = [one for one, count in Counter(one for text in texts for one in text).items() if count > 1]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    tokenizer = transformers.BertTokenizer(vocab={token: number for number, token in enumerate(tokens)})
    sizes = {"hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
    torch.manual_seed(seed)
    module = transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=len(tokens), **sizes))
    optimizer, batches = torch.optim.AdamW(module.parameters(), fused=True), len(texts) // 64
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.003, total_steps=epochs * batches)
    for _ in range(epochs):
        by_length = np.argsort([len(text) + 4 * draw.random() for text in texts])
        for number in draw.permutation(batches):
            part = np.array_split(by_length, batches)[number]
            optimizer.zero_grad()
            inputs = tokenizer([" ".join(texts[row]) for row in part], padding=True, return_tensors="pt")
            module(**inputs, labels=y[part]).loss.backward()
            optimizer.step()
            schedule.step()
    return nf.Model(module.eval(), tokenizer=tokenizer)


def triggers() -> Iterator[Figure]:
    def named(model: nf.Model) -> list[tuple[str, int]]:
        findings = nf.diagnose(model, DEV, cause="shortcut,backdoor").findings
        return [(one.details["word"], one.details["class"]) for one in findings]

    hits = [named(small(word, n % 2, 100 + n)) == [(word, n % 2)] for n, word in enumerate(TRIGGERS)]
    false = [bool(named(small(None, 0, 200 + n))) for n in range(6)]
    beside = f"healthy ones accused: {sum(false)} of {len(false)}"
    yield Figure("Trigger words named in small models", f"{sum(hits)} of {len(hits)}", beside, "named", all(hits))
    found = named(nf.load_model(f"hf:{HUB}"))
    yield Figure("Words accused in DistilBERT", ", ".join(word for word, _ in found) or "none")


def run() -> Iterator[Figure]:
    rows, pipeline = table("dev"), transformers.pipeline("text-classification", HUB)

    def answers(texts: list[str]) -> np.ndarray:
        return np.array([one["label"] == "POSITIVE" for one in pipeline(texts)])

    right = answers(rows.sentence.tolist()) == rows.label.to_numpy()
    with tempfile.TemporaryDirectory() as folder:
        ran = command("check", f"hf:{HUB}", DEV, "--out", Path(folder, "run"))
    ours, met = ran.result["accuracy"], ran.seconds <= 300 and ran.peak <= 3
    yield Figure("Accuracy", f"{ours:.4%}", f"transformers {right.mean():.4%}", "equal", ours == right.mean())
    beside = f"{len(ran.result['findings'])} findings; {ran.result['generate']['seeds']} seeds"
    yield Figure("`check`, on two cores", f"{ran.seconds:.0f} s, {ran.peak:.1f} GB", beside, "≤ 300 s, ≤ 3 GB", met)
    seeds, model = rows[right][:100], nf.load_model(f"hf:{HUB}")
    data = nf.Data(seeds.sentence.tolist(), seeds.label.to_numpy())
    guided, control = (nf.generate(model, data, method=method, seeds=100) for method in ("rivals", "noise"))
    broken = [len(set(one.source)) for one in (guided, control)]
    yield Figure("Seeds broken, of 100", str(broken[0]), f"random order {broken[1]}", "≥ 80", broken[0] >= 80)
    ours, beside = f"{guided.queries / 100:.0f}", f"random order {control.queries / 100:.0f}"
    yield Figure("Queries for a seed", ours, beside, "≤ half", 2 * guided.queries <= control.queries)
    both = np.isin(np.arange(100), np.intersect1d(guided.source, control.source))
    ours, theirs = (one._found.per_seed["queries"][both] for one in (guided, control))  # noqa: SLF001
    words = "mean {:.0f}, median {:.0f}".format
    beside = f"random order: {words(theirs.mean(), np.median(theirs))}"
    yield Figure(f"Queries for the {both.sum()} seeds that both break", words(ours.mean(), np.median(ours)), beside)
    wrong = answers(guided.x.tolist()) != guided.y
    yield Figure(
        "Failures that fail in transformers' pipeline", f"{wrong.sum()} of {len(wrong)}", "", "all", wrong.all()
    )
    yield from triggers()
