"""Text as a model takes it. A row is one string or a pair, and its tensor has a plane of tokens and one of segments."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neurofault.core.space import Space

PADDING = -1


def token_table(module: nn.Module) -> Tensor:
    """The embeddings of the tokens. A module that does not name them is taken to have no larger table."""
    if (named := getattr(module, "get_input_embeddings", lambda: None)()) is not None:
        return named.weight
    return max((one.weight for one in module.modules() if isinstance(one, nn.Embedding)), key=len)


def words_in(text: str) -> list[re.Match[str]]:
    """What stands between spaces, if it has a letter or a digit."""
    return [match for match in re.finditer(r"\S+", text) if any(map(str.isalnum, match[0]))]


def parts_of(stored: np.ndarray) -> list[list[str]]:
    """For each row, its one or two strings."""
    return stored.reshape(len(stored), -1).tolist() if len(stored) else []


@dataclass(frozen=True)
class TextSpace(Space):
    """`shape` is (2, the most tokens that the model takes). `tokenizer` is one of transformers."""

    tokenizer: Any = None

    @property
    def usual_distance(self) -> float:
        return 0.2

    @cached_property
    def vocabulary(self) -> list[str]:
        """The words for which the model has a token, or a token that can start one."""
        texts = self.tokenizer.batch_decode([[number] for number in sorted(self.tokenizer.get_vocab().values())])
        return [word for word in dict.fromkeys(map(str.strip, texts)) if word.isalnum()]

    def tokenize(self, stored: np.ndarray, **options: Any) -> Any:
        options = {"truncation": True, "max_length": self.shape[1]} | options
        return self.tokenizer(*stored.reshape(len(stored), -1).T.tolist(), **options)

    def decode(self, stored: np.ndarray, device: torch.device) -> Tensor:
        x = np.zeros((len(stored), *self.shape), np.float32)
        x[:, 0], found = PADDING, self.tokenize(stored) if len(stored) else {}
        for plane, name in enumerate(("input_ids", "token_type_ids")):
            for row, numbers in zip(x, found.get(name, ()), strict=False):
                start = self.shape[1] - len(numbers) if self.tokenizer.padding_side == "left" else 0
                row[plane, start : start + len(numbers)] = numbers
        return torch.from_numpy(x).to(device)

    def validate(self, stored: np.ndarray, rows: np.ndarray) -> None:
        pass

    def noise(self, x: Tensor) -> Tensor:
        return x.flip(0).where(x[:, :1] != PADDING, x).clamp_min(0).roll(1, 2).where(x[:, :1] != PADDING, x)


@dataclass(frozen=True)
class TextFeed:
    """Calls a model of transformers as its pipeline does, with the batch cut to its longest row."""

    pad: int
    segments: bool

    def present(self, x: Tensor) -> Tensor:
        """(rows, tokens): where the model's input is not padding."""
        return self._cut(x)[:, 0] != PADDING

    def _cut(self, x: Tensor) -> Tensor:
        used = (x[:, 0] != PADDING).any(0).nonzero()[:, 0].tolist() or [0]
        return x[:, :, used[0] : used[-1] + 1].detach().long()

    def __call__(self, module: nn.Module, x: Tensor) -> Any:
        tokens, segments = self._cut(x).unbind(1)
        inputs = {"input_ids": tokens.where(tokens != PADDING, self.pad), "attention_mask": (tokens != PADDING).long()}
        return module(**inputs, **({"token_type_ids": segments} if self.segments else {}))
