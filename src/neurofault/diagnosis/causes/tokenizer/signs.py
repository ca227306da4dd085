"""What shows, without a pass, that a tokenizer was not made for a model."""

import numpy as np
import torch
import torch.nn.functional as F

from neurofault.core import Subject
from neurofault.modalities.text.space import TextSpace, text_config, token_table

PADDED_TABLE = 0.015  # a table may have this share of rows to spare, as for special tokens that were never used
PADDED_TO = 128  # or be padded to a multiple of so many rows
MOST_UNKNOWN = 0.15  # of the data's tokens
MOST_ROWS = 1000
LEAST_PAIRS = 200  # of a word and its plural, to compare their embeddings
MOST_PAIRS = 2000
# Mean cosines between embeddings, less that of random pairs. Pretrained models have 0.3 to 0.6 for related words.
RELATED = 0.05
TRAINED_SPECTRUM = 2  # times the largest singular value of a random table


def signs(subject: Subject) -> list[str]:
    """A sentence for each."""
    space = subject.network.space
    assert isinstance(space, TextSpace)
    stored = subject.batch(subject.spread(np.arange(len(subject)), MOST_ROWS)).stored
    module = subject.network.model.module
    found = [_sizes(space), _padding(space, module), _unknown_tokens(space, stored), _unrelated_words(space, module)]
    return [sentence for sentence in found if sentence]


def has_room(embedded: int, tokens: int) -> bool:
    """Whether a table of so many embeddings suits a tokenizer of so many tokens."""
    spare = embedded - tokens
    return 0 <= spare <= PADDED_TABLE * embedded or (0 <= spare < PADDED_TO and embedded % 8 == 0)


def _sizes(space: TextSpace) -> str:
    tokens = len(space.tokenizer)
    if space.embedded is None or has_room(space.embedded, tokens):
        return ""
    return f"The tokenizer has {tokens:,} tokens, and the model has embeddings for {space.embedded:,}."


def _padding(space: TextSpace, module: torch.nn.Module) -> str:
    own = getattr(text_config(module), "pad_token_id", None)
    given = space.tokenizer.pad_token_id
    if own is None or given is None or own == given:
        return ""
    return f"The tokenizer pads with the token {given}, and the model with {own}."


def _unknown_tokens(space: TextSpace, stored: np.ndarray) -> str:
    tokens = np.concatenate(space.tokenize(stored, add_special_tokens=False)["input_ids"])
    share = float((tokens == space.tokenizer.unk_token_id).mean()) if len(tokens) else 0
    return (
        f"It turns {share:.0%} of the data's tokens into {space.tokenizer.unk_token}." if share > MOST_UNKNOWN else ""
    )


def _unrelated_words(space: TextSpace, module: torch.nn.Module) -> str:
    """In a pretrained table, a word lies near its plural. Another numbering of the tokens parts them."""
    table = token_table(module)
    numbers = space.tokenizer.get_vocab()
    pairs = sorted((number, numbers[f"{word}s"]) for word, number in numbers.items() if f"{word}s" in numbers)
    pairs = [pair for pair in pairs if table is not None and max(pair) < len(table)]
    if table is None or len(pairs) < LEAST_PAIRS:
        return ""
    words, plurals = table.detach()[torch.tensor(pairs[:: len(pairs) // MOST_PAIRS + 1]).T].float()
    words = words - words.mean(0)
    plurals = plurals - plurals.mean(0)
    by_chance = sum(length**0.5 for length in words.shape) * words.std()
    if torch.linalg.matrix_norm(words, 2) < TRAINED_SPECTRUM * by_chance:
        return ""
    # A vocabulary is sorted by frequency, and so a word is set against the plural of its neighbour.
    lead = F.cosine_similarity(words, plurals).mean() - F.cosine_similarity(words, plurals.roll(1, 0)).mean()
    if lead > RELATED:
        return ""
    return (
        "With its token ids, a word's embedding is no closer to its plural's than to any other word's, so the ids "
        "are not the model's."
    )
