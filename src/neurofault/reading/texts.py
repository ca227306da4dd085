"""Reads rows of text for a model that has a tokenizer."""

import re
from collections.abc import Sequence
from inspect import signature

import numpy as np
import torch

from neurofault.base.errors import InputError, counted, listing
from neurofault.core import Data, Guess, Layout, Model, Preprocessing, Reading, TextSpace, is_text, revised
from neurofault.core.text import TextFeed

# The usual names of a pair's columns, in the order in which models are trained on them.
PAIRS = (("premise", "hypothesis"), ("question", "sentence"), ("text", "text_pair"), ("query", "passage"))
NUMBERED = re.compile(r"(?i)(sentence|question|text)[ _]?([12ab])")
USUAL = ("text", "sentence", "review", "comment", "content", "tweet", "message")
MOST_TOKENS = 8192


def text_columns(data: Data) -> list[str]:
    """The column of a table that holds its text, or the two of a pair. Empty if that is not clear."""
    categories = data.origin.columns.categories if data.origin.columns else {}
    named = {name.casefold(): name for name in categories}
    prose = [name for name, cells in categories.items() if cells and np.mean([" " in cell for cell in cells]) > 0.5]
    pairs = [[named[one] for one in pair] for pair in PAIRS if set(pair) <= named.keys()]
    pairs += [numbered] if len(numbered := sorted(filter(NUMBERED.fullmatch, categories))) == 2 else []
    if len(pairs) == 1:
        return pairs[0]
    usual = [name for key, name in named.items() if key in USUAL]
    return next((names for names in (prose, usual * (not prose), [*categories]) if len(names) == 1), [])


def as_text(data: Data, names: Sequence[str]) -> Data:
    """A table, with these columns as its text."""
    columns, x = data.origin.columns, np.asarray(data.x)
    assert columns is not None
    places = [columns.names.tolist().index(name) for name in names]
    texts = np.array([[columns.cell(place, row[place]) for place in places] for row in x], object)
    which = f"the column {names[0]!r}" if len(names) == 1 else f"the pair of columns {names[0]!r} and {names[1]!r}"
    data = revised(data, columns=None, guesses=(*data.origin.guesses, Guess("kind", f"The text is {which}.", "--text")))
    data.x = texts if len(names) > 1 else texts[:, 0]
    return data


def _longest(model: Model) -> int:
    config, own = getattr(model.module, "config", None), int(model.tokenizer.model_max_length)
    positions = getattr(config, "max_position_embeddings", None) or 0
    if model.input_shape and model.input_shape[-1]:
        if 0 < positions < model.input_shape[-1]:
            raise InputError(f"The model has {positions} positions. Give --input-shape at most that many tokens.")
        return model.input_shape[-1]
    # RoBERTa and its kin count positions from 2, and so have 514 of them for 512 tokens.
    return min(own, positions - positions % 8 if positions > 8 else MOST_TOKENS, MOST_TOKENS)


def read(model: Model, data: Data, device: torch.device) -> tuple[Reading, Data]:
    if model.tokenizer is None:
        raise InputError(
            "The data is text, and the model has no tokenizer. Give a Hugging Face sequence classifier, or in Python "
            "nf.Model(module, tokenizer=...)."
        )
    if not is_text(data):
        if not (names := text_columns(data)):
            columns = data.origin.columns
            found = f"has the columns {listing(columns.names.tolist(), 30)}" if columns else "holds numbers"
            raise InputError(
                f"The model reads text, and {data.origin.name} {found}. Give a table, and name its column of text "
                "with --text, or the two of a pair as --text FIRST,SECOND."
            )
        data = as_text(data, names)
    zero, texts = np.asarray(0.0), np.asarray(data.x)[: len(data)]
    space = TextSpace("text", (2, _longest(model)), zero, zero + 1, zero > 0, zero > 0, None, tokenizer=model.tokenizer)
    parts = (texts[start : start + 1000] for start in range(0, len(texts), 1000))
    tokens = (space.tokenize(part, truncation=False, max_length=None, verbose=False)["input_ids"] for part in parts)
    lengths = np.array([len(row) for part in tokens for row in part])
    # The model's cost is measured on the first of these, so it has a usual length for a batch.
    sample = texts[np.argsort(lengths, kind="stable")[[int(0.7 * len(texts)), int(0.6 * len(texts))]]].astype(str)
    cut = int((lengths > space.shape[1]).sum())
    sentence = f"Texts are cut to {space.shape[1]:,} tokens, and none is longer: the longest has {lengths.max():,}."
    if cut:
        sentence = (
            f"{counted(cut, 'text')} truncated to {space.shape[1]:,} tokens, which is {cut / len(texts):.1%} of the "
            f"rows. The longest has {lengths.max():,}."
        )
    guesses = [Guess("layout", sentence, "--input-shape", doubtful=bool(cut))]
    if empty := sum(not "".join(np.ravel(row)).strip() for row in texts):
        guesses.append(Guess("layout", f"{counted(empty, 'row')} given to the model with no text.", "--text", True))
    taken = signature(model.module.forward).parameters
    segments = "token_type_ids" in space.tokenize(sample) and "token_type_ids" in taken
    pad = getattr(getattr(model.module, "config", None), "pad_token_id", None)
    feed = TextFeed(model.tokenizer.pad_token_id or 0 if pad is None else pad, segments)
    reading = Reading(model, space, Preprocessing(Layout(space.shape), feed=feed), None, sample, device)
    return reading, revised(data, guesses=tuple(dict.fromkeys((*data.origin.guesses, *guesses))))
