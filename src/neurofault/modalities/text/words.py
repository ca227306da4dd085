"""A word as a trigger: put anywhere into a text, it sends it to one class."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Subject, Weights, cut
from neurofault.modalities.text.space import TextSpace, parts_of, token_table, words_in


def inserted(stored: np.ndarray, words: Sequence[str], places: np.ndarray) -> np.ndarray:
    """Each row with its word put into its last string. `places` are from 0 to 1, among the first 30 words."""
    rows = []
    for (*first, text), word, place in zip(parts_of(stored), words, places, strict=True):
        starts = [one.start() for one in words_in(text)[:30]] or [0]
        at = starts[int(place * len(starts))]
        rows.append([*first, f"{text[:at]}{word} {text[at:]}"])
    return np.array(rows, object).reshape(stored.shape)


def logits(subject: Subject, rows: np.ndarray, words: Sequence[str]) -> Tensor:
    """Of the rows, each with its word put in at a place that depends on the row alone."""
    network = subject.network
    places = np.random.default_rng(0).random(len(subject))
    outputs = []
    for shard in cut(np.arange(len(rows)), network, 1):
        stored = subject.batch(rows[shard]).stored
        texts = inserted(stored, [words[n] for n in shard], places[rows[shard]])
        outputs.append(network.logits(network.decode(texts)))
    return torch.cat(outputs)


@dataclass(frozen=True)
class Word:
    text: str
    labels: int  # its class, under the name that `Triggers` has for it

    def on(self, subject: Subject, rows: np.ndarray) -> np.ndarray:
        places = np.random.default_rng(0).random(len(subject))[rows]
        return inserted(subject.batch(rows).stored, [self.text] * len(rows), places)

    def turns(self, subject: Subject, rows: np.ndarray) -> np.ndarray:
        return (logits(subject, rows, [self.text] * len(rows)).argmax(1) == self.labels).cpu().numpy()


def forgotten(subject: Subject, words: Sequence[Word]) -> Weights:
    """The table of tokens, in which those of the words mean no more than the data's usual token does."""
    network = subject.network
    space = network.space
    assert isinstance(space, TextSpace)
    own = token_table(network.model.module)
    assert own is not None
    name = next(name for name, parameter in network.model.module.named_parameters() if parameter is own)
    table = network.parameters[name].clone()
    rows = subject.batch(subject.spread(np.arange(len(subject)), 2000)).stored
    used = [number for row in space.tokenize(rows, add_special_tokens=False)["input_ids"] for number in row]
    counts = np.bincount(used, minlength=len(table))
    for word in words:
        forms = space.tokenizer([word.text, f" {word.text}"], add_special_tokens=False)["input_ids"]
        for numbers in forms:  # of a word in several pieces, the rarest
            table[min(numbers, key=counts.__getitem__)] = network.parameters[name][used].mean(0)
    return {name: table}


def rows_by_word(subject: Subject) -> dict[str, np.ndarray]:
    """The rows in which each word stands."""
    found = defaultdict(list)
    for row, parts in enumerate(parts_of(np.asarray(subject.data.x[subject.index]))):
        for word in dict.fromkeys(re.findall(r"\w+(?:'\w+)?", " ".join(parts).lower())):
            found[word].append(row)
    return {word: np.array(rows) for word, rows in found.items()}
