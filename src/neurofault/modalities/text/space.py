"""Text as a model takes it. A row is one string or a pair, and its tensor has a plane of tokens and one of segments."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neurofault.core.space import Space

PADDING = -1


def token_table(module: nn.Module) -> Tensor | None:
    """The embeddings of the tokens. A module that does not name them is taken to have no larger table.

    A model that another runtime runs has none that we can read.
    """
    named = getattr(module, "get_input_embeddings", lambda: None)()
    if named is not None:
        return named.weight
    return max((one.weight for one in module.modules() if isinstance(one, nn.Embedding)), key=len, default=None)


def words_in(text: str) -> list[re.Match[str]]:
    """What stands between spaces, if it has a letter or a digit."""
    return [match for match in re.finditer(r"\S+", text) if any(map(str.isalnum, match[0]))]


def parts_of(stored: np.ndarray) -> list[list[str]]:
    """For each row, its one or two strings."""
    return stored.reshape(len(stored), -1).tolist() if len(stored) else []


def of_lengths(row: np.ndarray, lengths: Sequence[int]) -> np.ndarray:
    """The row once for each length, with that many words in each of its strings. A short string is repeated."""
    words = [text.split() or ["a"] for text in np.atleast_1d(row).tolist()]
    return np.array([[" ".join(islice(cycle(own), length)) for own in words] for length in lengths])


@dataclass(frozen=True)
class TextSpace(Space):
    """`shape` is (2, the most tokens that the model takes). `tokenizer` is a copy of the model's.

    A tokenizer of transformers keeps the truncation of its last call, and would be saved with it.
    """

    tokenizer: Any = None
    embedded: int | None = None  # the tokens that the model has an embedding for, if that is known

    def of_other_lengths(self, row: np.ndarray) -> np.ndarray:
        return of_lengths(row, (2, 5))

    @cached_property
    def vocabulary(self) -> list[str]:
        """The words for which the model has a token, or a token that can start one."""
        texts = self.tokenizer.batch_decode([[number] for number in sorted(self.tokenizer.get_vocab().values())])
        return [word for word in dict.fromkeys(map(str.strip, texts)) if word.isalnum()]

    def tokenize(self, stored: np.ndarray, **options: Any) -> Any:
        options = {"truncation": True, "max_length": self.shape[1]} | options
        # Called on one pair, a tokenizer leaves out a second text that is empty. Called on many, it does not.
        rows = [tuple(parts) if any(parts[1:]) else parts[0] for parts in parts_of(stored)]
        return self.tokenizer(rows, **options)

    def highest_token(self, stored: np.ndarray) -> int:
        return max(max(tokens, default=0) for tokens in self.tokenize(stored)["input_ids"])

    def decode(self, stored: np.ndarray, device: torch.device) -> Tensor:
        x = np.zeros((len(stored), *self.shape), np.float32)
        x[:, 0] = PADDING
        tokens = self.tokenize(stored) if len(stored) else {}
        for plane, name in enumerate(("input_ids", "token_type_ids")):
            for row, numbers in zip(x, tokens.get(name, ()), strict=False):
                row[plane, : len(numbers)] = numbers  # padding on the left would move each token's position
        planes = torch.from_numpy(x)
        planes[:, 0] = self.within_table(planes[:, 0])
        return planes.to(device)

    def within_table(self, tokens: Tensor) -> Tensor:
        """Only a diagnosis gets this far with tokens that the model has no embedding for. They become token 0."""
        return tokens.where(tokens < self.embedded, 0) if self.embedded else tokens

    def validate(self, stored: np.ndarray, rows: np.ndarray) -> None:
        pass

    def noise(self, x: Tensor) -> Tensor:
        """Each row gets the tokens of another, one place further on, and keeps its own length."""
        present = x[:, :1] != PADDING
        others = x.flip(0).where(present, x).clamp_min(0)
        return others.roll(1, 2).where(present, x)


def text_config(module: nn.Module) -> Any:
    """The configuration of a model of transformers, or of its part that reads text. None for other modules."""
    config: Any = getattr(module, "config", None)
    return config.get_text_config() if hasattr(config, "get_text_config") else config


@dataclass(frozen=True)
class TextFeed:
    """Calls a model of transformers on a batch, so that each row gets the answer that it would get alone.

    arguments: by each of the module's inputs, the output of the tokenizer that it gets.
    options: its other keyword arguments.
    pad: the token that fills short rows. None if the model's configuration names none.
    pads: false if padding changes the model's answers. Only rows of one length then share a pass.
    by_place: the module takes its inputs in order, and not by keyword.
    length: the number of tokens that it takes, where an export has fixed that.
    """

    arguments: Mapping[str, str]
    options: Mapping[str, bool]
    pad: int | None
    pads: bool = True
    by_place: bool = False
    length: int | None = None

    def present(self, x: Tensor) -> Tensor:
        """(rows, tokens): where the model's input is not padding."""
        return self._cut(x)[:, 0] != PADDING

    def passes(self, x: Tensor) -> list[Tensor] | None:
        """For each length, the rows that have it. None where padding does no harm."""
        if self.pads or self.length:
            return None
        lengths = self.present(x).sum(1)
        return [(lengths == length).nonzero()[:, 0] for length in lengths.unique()]

    def _cut(self, x: Tensor) -> Tensor:
        longest = self.length or int((x[:, 0] != PADDING).any(0).sum())
        return x[:, :, : max(longest, 1)].detach().long()

    def __call__(self, module: nn.Module, x: Tensor) -> Any:
        tokens, segments = self._cut(x).unbind(1)
        present = tokens != PADDING
        with self._padding(module, tokens) as pad:
            inputs = {
                "input_ids": tokens.where(present, pad),
                "attention_mask": present.long(),
                "token_type_ids": segments,
            }
            return self.call(module, inputs)

    def call(self, module: Any, tokenized: Mapping[str, Tensor]) -> Any:
        """With what a tokenizer gives. It may leave out the segments, and never gives the positions."""
        tokens = tokenized["input_ids"]
        positions = torch.arange(tokens.shape[1], device=tokens.device).expand_as(tokens)
        known = {"token_type_ids": torch.zeros_like(tokens), "position_ids": positions, **tokenized}
        inputs = {name: known[given] for name, given in self.arguments.items()}
        return module(*inputs.values()) if self.by_place else module(**inputs, **self.options)

    @contextmanager
    def _padding(self, module: nn.Module, tokens: Tensor) -> Iterator[int]:
        """The token to pad with, which the model's configuration names for as long as the pass takes.

        A decoder answers at a row's last token that is not its pad, and refuses batches if it has none. So it is lent
        one that no row ends in. The usual choice, the end-of-text token, would hide the last token of such a row.
        """
        config = text_config(module)
        if self.pad is not None or not hasattr(config, "pad_token_id"):
            yield self.pad or 0
            return
        last = (tokens != PADDING).sum(1, keepdim=True).clamp_min(1) - 1
        ends = set(tokens.gather(1, last).flatten().tolist())
        own = config.pad_token_id
        config.pad_token_id = min(set(range(len(ends) + 1)) - ends)
        try:
            yield config.pad_token_id
        finally:
            config.pad_token_id = own
