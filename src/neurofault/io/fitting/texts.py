"""Reads rows of text for a model that has a tokenizer."""

import copy
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from neurofault.core import Data, Guess, Layout, Model, Preprocessing, Reading, holds_text, own_imports, revised
from neurofault.core.errors import InputError, counted, listing
from neurofault.io.fitting import tokens
from neurofault.modalities.text.modality import Text
from neurofault.modalities.text.space import TextFeed, TextSpace, of_lengths, token_table
from neurofault.runtime import parity
from neurofault.runtime.borrowing import borrowed
from neurofault.runtime.neurons import outputs
from neurofault.runtime.pytorch import dtype_of
from neurofault.tasks.choice import task_for

# These are the usual names of a pair's columns, in the order in which models are trained on them.
PAIRS = (("premise", "hypothesis"), ("question", "sentence"), ("text", "text_pair"), ("query", "passage"))
NUMBERED = re.compile(r"(?i)(sentence|question|text)[ _]?([12ab])")
USUAL_NAMES = ("text", "sentence", "review", "comment", "content", "tweet", "message")

TOKENIZED_AT_ONCE = 1000  # texts
# The quantiles of length at which the sample's two texts are taken. The model's cost is measured on the first, so that
# one has a usual length for a batch.
SAMPLE_QUANTILES = (0.7, 0.6)
TRIAL_WORDS = (3, 8, 21)  # the lengths of the texts on which padding is tested


def text_columns(data: Data) -> list[str]:
    """The column of a table that holds its text, or the two of a pair. Empty if that is not clear."""
    categories = data.columns.categories if data.columns else {}
    pairs = _pairs_among(categories)
    if len(pairs) == 1:
        return pairs[0]

    prose = [name for name, cells in categories.items() if _mostly_have_spaces(cells)]
    usual = [name for folded, name in _by_folded_name(categories).items() if folded in USUAL_NAMES]
    likeliest = prose or usual
    if len(likeliest) == 1:
        return likeliest
    if len(categories) == 1:
        return list(categories)
    return []


def _by_folded_name(names: Collection[str]) -> dict[str, str]:
    return {name.casefold(): name for name in names}


def _pairs_among(names: Collection[str]) -> list[list[str]]:
    by_folded = _by_folded_name(names)
    pairs = []
    for first, second in PAIRS:
        if first in by_folded and second in by_folded:
            pairs.append([by_folded[first], by_folded[second]])
    numbered = sorted(name for name in names if NUMBERED.fullmatch(name))
    if len(numbered) == 2:
        pairs.append(numbered)
    return pairs


def _mostly_have_spaces(cells: Sequence[str]) -> bool:
    with_spaces = sum(" " in cell for cell in cells)
    return with_spaces > len(cells) / 2


def as_text(data: Data, names: Sequence[str]) -> Data:
    """A table, with these columns as its text."""
    columns = data.columns
    assert columns is not None
    places = [columns.names.tolist().index(name) for name in names]
    rows = [[columns.cell(place, row[place]) for place in places] for row in np.asarray(data.x)]
    texts = np.array(rows, object)
    if len(names) == 1:
        texts = texts[:, 0]
        which = f"the column {names[0]!r}"
    else:
        which = f"the pair of columns {names[0]!r} and {names[1]!r}"
    guess = Guess("kind", f"The text is {which}.", "--text")
    return revised(data, x=texts, columns=None, guesses=(*data.guesses, guess))


def read(model: Model, data: Data, device: torch.device) -> tuple[Reading, Data]:
    if model.tokenizer is None:
        raise InputError(
            "The data is text, and the model has no tokenizer. Name its folder or its name on the hub with "
            "--tokenizer, or in Python give nf.Model(module, tokenizer=...)."
        )
    if not holds_text(data):
        data = _table_as_text(data)
    texts = np.asarray(data.x)[: len(data)]
    space = _text_space(model)
    lengths = _token_counts(space, texts)
    sample = _sample(texts, lengths)

    guesses = [*data.guesses, _truncation_guess(lengths, most_tokens=space.shape[1])]
    empty = sum(_is_empty(row) for row in texts)
    if empty:
        sentence = f"{counted(empty, 'row')} given to the model with no text."
        guesses.append(Guess("layout", sentence, "--text", doubtful=True))

    steps = Preprocessing(Layout(space.shape), feed=tokens.feed_for(model, space, sample))
    reading = Reading(model, space, steps, None, sample, device, task_for(model, data))
    return reading, revised(data, guesses=tuple(dict.fromkeys(guesses)))


def _table_as_text(data: Data) -> Data:
    names = text_columns(data)
    if names:
        return as_text(data, names)
    columns = data.columns
    found = f"has the columns {listing(columns.names.tolist(), 30)}" if columns else "holds numbers"
    raise InputError(
        f"The model reads text, and {data.source.name} {found}. Give a table, and name its column of text "
        "with --text, or the two of a pair as --text FIRST,SECOND."
    )


def require_embedded(reading: Reading, data: Data) -> None:
    """Refuses a tokenizer that gives the data a token which the model has no embedding for."""
    space = reading.space
    if not isinstance(space, TextSpace) or not space.embedded or len(space.tokenizer) <= space.embedded:
        return
    if space.highest_token(np.asarray(data.x)[: len(data)]) >= space.embedded:
        raise InputError(
            f"The tokenizer has {len(space.tokenizer):,} tokens and the model {space.embedded:,}, so it is another "
            "model's. Name the one that the model was trained with in --tokenizer."
        )


def _text_space(model: Model) -> TextSpace:
    table = token_table(model.module)
    return TextSpace(
        Text(),
        (2, tokens.most_tokens(model)),
        low=np.asarray(0.0),
        high=np.asarray(1.0),
        whole=np.asarray(False),
        frozen=np.asarray(False),
        max_value=None,
        tokenizer=copy.deepcopy(model.tokenizer),
        embedded=None if table is None else len(table),
    )


def _token_counts(space: TextSpace, texts: np.ndarray) -> np.ndarray:
    """The length of each text before it is truncated."""
    counts = []
    for start in range(0, len(texts), TOKENIZED_AT_ONCE):
        part = texts[start : start + TOKENIZED_AT_ONCE]
        tokenized = space.tokenize(part, truncation=False, max_length=None, verbose=False)
        counts += [len(row) for row in tokenized["input_ids"]]
    return np.array(counts)


def _sample(texts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    shortest_first = np.argsort(lengths, kind="stable")
    ranks = [int(quantile * len(texts)) for quantile in SAMPLE_QUANTILES]
    return texts[shortest_first[ranks]].astype(str)


def _truncation_guess(lengths: np.ndarray, most_tokens: int) -> Guess:
    truncated = int((lengths > most_tokens).sum())
    if truncated:
        sentence = (
            f"{counted(truncated, 'text')} truncated to {most_tokens:,} tokens, which is "
            f"{truncated / len(lengths):.1%} of the rows. The longest has {lengths.max():,}."
        )
    else:
        sentence = f"Texts are cut to {most_tokens:,} tokens, and none is longer: the longest has {lengths.max():,}."
    return Guess("layout", sentence, "--input-shape", doubtful=truncated > 0)


def _is_empty(row: np.ndarray | str) -> bool:
    return not "".join(np.ravel(row)).strip()


def with_padding_tested(reading: Reading) -> Reading:
    """The reading, set never to pad if that changes the model's answers.

    A mask does not hide padding from every model: some answer at the last position, and some mix tokens by
    convolutions, pooling or a Fourier transform.
    """
    feed = reading.preprocess.feed
    assert isinstance(feed, TextFeed)
    rows = of_lengths(reading.sample[0], TRIAL_WORDS)
    with suppress(Exception):  # The model's own code may refuse padding in any way.
        if _ignores_padding(reading, feed, rows):
            return reading
    steps = replace(reading.preprocess, feed=replace(feed, pads=False))
    return replace(reading, preprocess=steps)


def _ignores_padding(reading: Reading, feed: TextFeed, rows: np.ndarray) -> bool:
    """Whether texts of several lengths get the same outputs together as each does alone."""
    model = reading.model
    with borrowed(model.module, reading.device), own_imports(model):
        x = reading.space.decode(rows, reading.device)
        batch_result = feed(model.module, x)
        row_results = reading.space.modality.one_by_one(reading, rows)
    together = outputs.pooled(outputs.chosen(batch_result, reading.output), model.pooling, feed.present(x))
    of_rows = [outputs.pooled(outputs.chosen(result, reading.output), model.pooling) for result in row_results]
    alone = torch.cat([prediction.reshape(1, -1) for prediction in of_rows])
    return parity.agree(together.reshape(alone.shape), alone.float(), dtype_of(model.module))
