"""How a text model takes its tokens: how many at most, and under which keywords."""

from inspect import Parameter, signature

import numpy as np
from torch import nn

from neurofault.core import Model
from neurofault.core.errors import InputError, listing
from neurofault.io.fitting.several import wanted
from neurofault.io.fitting.swaps import swapped
from neurofault.modalities.text.space import TextFeed, TextSpace, text_config

MOST_TOKENS = 8192
ARGUMENTS = ("input_ids", "attention_mask", "token_type_ids")
# By a part of an input's name, what a tokenizer gives for it.
MEANINGS = (
    ("mask", "attention_mask"),
    ("type", "token_type_ids"),
    ("seg", "token_type_ids"),
    ("position", "position_ids"),
    ("input_ids", "input_ids"),
)


def most_tokens(model: Model) -> int:
    positions = _positions(model.module)
    asked = _fixed_length(model) or (model.input_shape[-1] if model.input_shape else None)
    if not asked:
        return min(int(model.tokenizer.model_max_length), positions or MOST_TOKENS, MOST_TOKENS)
    if positions and positions < asked:
        raise InputError(f"The model has {positions} positions. Give --input-shape at most that many tokens.")
    return asked


def _positions(module: nn.Module) -> int | None:
    """How many tokens the model has positions for, if it says."""
    positions = getattr(text_config(module), "max_position_embeddings", None) or 0
    for name, part in module.named_modules():
        # RoBERTa and its kin count on from the pad's number, and so have 514 positions for 512 tokens.
        if name.endswith("position_embeddings") and getattr(part, "padding_idx", None) is not None:
            positions -= part.padding_idx + 1
            break
    return positions if positions > 0 else None


def feed_for(model: Model, space: TextSpace, sample: np.ndarray) -> TextFeed:
    module = model.module
    parameters = signature(module.forward).parameters
    takes_any_keyword = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values())
    pad = _pad_token(module, space)
    if not (takes_any_keyword or "input_ids" in parameters):
        needed, _ = wanted(model)
        arguments = swapped(model, _by_meaning(list(needed)))
        return TextFeed(arguments, {}, pad, by_place=True, length=_fixed_length(model))

    available = {"attention_mask", *space.tokenize(sample)}
    taken = [name for name in ARGUMENTS if name in available and (takes_any_keyword or name in parameters)]
    options = {"use_cache": False} if "use_cache" in parameters else {}
    return TextFeed(swapped(model, {name: name for name in taken}), options, pad)


def _by_meaning(names: list[str]) -> dict[str, str]:
    """What each input gets, by its name. Those whose names do not tell get what is left, in the order of BERT."""
    meanings = {name: next((given for word, given in MEANINGS if word in name.lower()), "") for name in names}
    left = [given for given in ARGUMENTS if given not in meanings.values()]
    meanings = {name: given or (left.pop(0) if left else "") for name, given in meanings.items()}
    if "input_ids" not in meanings.values() or "" in meanings.values():
        raise InputError(
            f"The model takes the inputs {listing(names, 30) or '(none)'}, and a tokenizer gives {listing(ARGUMENTS)}. "
            "Give a model that takes those, or a module that wraps it."
        )
    return meanings


def _fixed_length(model: Model) -> int | None:
    """An export without dynamic axes takes only as many tokens as its example had."""
    shapes = [shape for shape in wanted(model)[0].values() if shape]
    return shapes[0][-1] if shapes else None


def _pad_token(module: nn.Module, space: TextSpace) -> int | None:
    config = text_config(module)
    pad = getattr(config, "pad_token_id", space.tokenizer.pad_token_id)
    if pad is None or pad < 0:  # Some configurations say -1 for none.
        return None
    vocabulary_size = getattr(config, "vocab_size", None)
    if vocabulary_size and pad >= vocabulary_size:
        return None
    return pad
