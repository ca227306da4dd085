"""The modality of text."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from neurofault.core import Arrays, Modality, Need, Network, Reading, Space, Subject, Weights
from neurofault.core.errors import InputError
from neurofault.core.modality import Edits
from neurofault.core.options import Options, share
from neurofault.core.sketches import Inputs, Sketcher
from neurofault.core.thumbnails import Look, Thumbnails
from neurofault.modalities.text import search, words
from neurofault.modalities.text.excerpts import BETWEEN, excerpts, shortened
from neurofault.modalities.text.space import TextFeed, TextSpace, parts_of, words_in

LONG_TEXT = 6  # tokens. No two texts with so many are alike by accident.
MOST_TRACED = 2000  # rows, among which `diff` looks for those of one length


class TextSketcher(Sketcher):
    def views(self, x: Tensor, shifted: bool = False) -> Tensor:
        """Bags of tokens, hashed."""
        tokens = x[:, 0].long()
        signs = (tokens >= 0) * (1.0 - 2 * (tokens * 2654435761 >> 20 & 1))
        return F.normalize(x.new_zeros(len(x), 1024).scatter_add_(1, tokens % 1021, signs))[:, None]


class Excerpts(Thumbnails):
    look = Look(
        "text",
        drawn=False,
        about_failures="A word that was changed is struck out, and its replacement is marked. Each failure needs every "
        "edit that it has.",
    )

    @property
    def most(self) -> int:
        return 3000

    def of_rows(self, stored: np.ndarray, usual: Subject) -> Arrays:
        return {"text": np.array([shortened(text) for text in _joined(stored)])}

    def of_failures(self, subject: Subject, rows: np.ndarray, stored: np.ndarray) -> Arrays:
        seeds = _joined(subject.batch(rows).stored)
        pairs = [excerpts(seed, failure) for seed, failure in zip(seeds, _joined(stored), strict=True)]
        return {"before": np.array([seed for seed, _ in pairs]), "text": np.array([failure for _, failure in pairs])}


def _joined(stored: np.ndarray) -> list[str]:
    return [BETWEEN.join(parts) for parts in parts_of(stored)]


class Text(Modality):
    name = "text"
    noun = "texts"
    offers = frozenset({Need.WORDS})
    feeding_options = "the column of text (--text)"
    reference = "transformers on each text alone"
    edits: ClassVar[Edits | None] = search
    trait_words: ClassVar[Mapping[str, tuple[str, str]]] = {"length in words": ("short", "long")}
    describes_clusters = False

    def describe(self, space: Space) -> str:
        return "text"

    def input_shape(self, network: Network) -> tuple[int, ...]:
        return network.space.shape[1:]

    def one_by_one(self, reading: Reading, stored: np.ndarray) -> list[Any]:
        """As the pipeline of transformers runs a model, and so without padding."""
        space = reading.space
        feed = reading.preprocess.feed
        assert isinstance(space, TextSpace)
        assert isinstance(feed, TextFeed)
        module = reading.model.module
        native = getattr(module, "native", None)
        run = (lambda *inputs: native([inputs])[0]) if native else module
        padding = "max_length" if feed.length else False
        options = {"return_tensors": "pt", "return_attention_mask": True, "padding": padding}
        results = []
        for parts in parts_of(stored):
            tokens = space.tokenizer(*parts, truncation=True, max_length=space.shape[1], **options)
            inputs = {name: tensor.to(reading.device) for name, tensor in tokens.items()}
            inputs["input_ids"] = space.within_table(inputs["input_ids"])
            results.append(feed.call(run, inputs))
        return results

    def usual_distance(self, space: Space) -> float:
        return 0.2

    def limit(self, space: Space, distance: float | None, norm: str) -> tuple[float, str]:
        if norm not in ("linf", "words"):
            raise InputError("The distance of a text is the share of its words that change. Leave out --norm.")
        share("distance", distance)
        return space.usual_distance if distance is None else distance, "words"

    def limit_in_words(self, subject: Subject, distance: float) -> str:
        return f"typing slips and other edits in up to {100 * distance:.3g}% of the words"

    def search_notes(self, space: Space, distance: float, fixed: int, seeds: int) -> list[str]:
        return [f"{fixed:,} of {seeds:,} seeds have no word that may be edited."] if fixed else []

    def sketcher(self, network: Network, inputs: Inputs, count: int) -> Sketcher:
        return TextSketcher(network.space)

    def accidents(self, points: Tensor) -> np.ndarray | None:
        return ((points != 0).sum(1) < LONG_TEXT).cpu().numpy().astype(float)

    def fixed_feeding(self, network: Network) -> str | None:
        return "the tokenizer does it"

    def swaps(self, network: Network) -> list[Options]:
        feed = network.preprocess.feed
        assert isinstance(feed, TextFeed)
        if not feed.by_place or network.model.swap_inputs:
            return []
        return [{"swap_inputs": list(pair)} for pair in itertools.combinations(feed.arguments, 2)]

    def traits(self, space: Space, stored: np.ndarray, x: Tensor) -> dict[str, Tensor]:
        return {"length in words": torch.tensor([len(words_in(" ".join(parts))) for parts in parts_of(stored)])}

    def keywords(self, subject: Subject) -> dict[str, np.ndarray]:
        return {f"with the word {word!r}": rows for word, rows in words.rows_by_word(subject).items()}

    def traced_rows(self, subject: Subject, order: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """Layers are matched by their shapes, so only texts of one length count."""
        space = subject.network.space
        assert isinstance(space, TextSpace)
        order = order[:MOST_TRACED]
        lengths = np.array([len(tokens) for tokens in space.tokenize(subject.batch(order).stored)["input_ids"]])
        return order[lengths == np.bincount(lengths, gaps[order] + 1e-12).argmax()]

    def forgotten(self, subject: Subject, triggers: Sequence[Any]) -> Weights | None:
        """A word lives in its embedding."""
        return words.forgotten(subject, triggers)

    def thumbnails(self, subject: Subject) -> Thumbnails:
        return Excerpts()
