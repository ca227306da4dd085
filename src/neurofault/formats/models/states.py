"""Which of the tensors in a checkpoint are the model's: under which key, and behind which prefix."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from neurofault.base.errors import InputError
from neurofault.core import Guess

WRAPPERS = ("state_dict", "model_state_dict", "model", "model_state", "net", "network", "module", "weights")
PREFIXES = ("module.", "model.", "net.")
COMPILED = "_orig_mod."  # torch.compile puts this at any depth
AVERAGED = re.compile(r"(?<![a-z])(ema|swa|averaged?|avg|shadow)", re.IGNORECASE)
FOR_TRAINING = re.compile(r"loss|criterion|metric|n_averaged", re.IGNORECASE)
OPTION = "--weights-key"
TOP = "."  # the name of weights that lie under no key and have no prefix


@dataclass(frozen=True)
class Match:
    """One way to fill the model from a checkpoint."""

    route: tuple[Any, ...]  # the keys that lead to the holder
    holder: Any  # a state dict, or a module
    prefix: str
    keys: dict[str, str]  # the holder's key for each of the model's
    missing: list[str]
    misshapen: list[str]

    @property
    def name(self) -> str:
        return ".".join([*map(str, self.route), self.prefix]).strip(".") or TOP


def state_of(holder: Any) -> Mapping[str, Any]:
    return holder.state_dict() if isinstance(holder, nn.Module) else holder


def holders(content: Any, route: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Every module and every mapping of tensors in the content, with the keys that lead to it."""
    if isinstance(content, nn.Module):
        yield route, content
    elif isinstance(content, Mapping):
        if any(isinstance(value, Tensor) and value.ndim for value in content.values()):
            yield route, content
        for key, value in content.items():
            yield from holders(value, (*route, key))


def _stem(name: str) -> str:
    while name.startswith(PREFIXES):
        name = name.split(".", 1)[1]
    return name


def _matches(own: Mapping[str, Any], route: tuple[Any, ...], holder: Any) -> Iterator[Match]:
    """One for each prefix behind which some name of the model stands, shortest first."""
    state = state_of(holder)
    stored = {key.replace(COMPILED, ""): key for key in state if isinstance(key, str)}
    spellings = {name: (plain := name.replace(COMPILED, ""), _stem(plain)) for name in own}
    wanted = {spelling for both in spellings.values() for spelling in both}
    prefixes = {key[: dot.end()] for key in stored for dot in re.finditer(r"\.", key) if key[dot.end() :] in wanted}
    seen = []
    for prefix in sorted({"", *prefixes}, key=lambda prefix: (len(prefix), prefix)):
        keys = {
            name: stored[prefix + spelling]
            for name, both in spellings.items()
            for spelling in reversed(both)  # the whole name wins over its stem
            if prefix + spelling in stored
        }
        if keys in seen:
            continue
        seen.append(keys)
        covered = {id(own[name]) for name in keys}  # safetensors stores tied weights once
        missing = [name for name in own if id(own[name]) not in covered and not name.endswith("num_batches_tracked")]
        misshapen = [
            f"{name} {shape} for {tuple(own[name].shape)}"
            for name, key in keys.items()
            if isinstance(own[name], Tensor)
            and not nn.parameter.is_lazy(own[name])
            and (shape := tuple(getattr(state[key], "shape", ()))) != own[name].shape
        ]
        yield Match(route, holder, prefix, keys, missing, misshapen)


def match(own: Mapping[str, Any], content: Any, key: str | None, path: Path) -> tuple[Match, list[Guess]]:
    """Where the content has all of the state dict `own`. `key` is the user's choice."""
    every = [found for route, holder in holders(content) for found in _matches(own, route, holder)]
    if not every:
        what = f"only {some(list(map(str, content)))}" if isinstance(content, Mapping) else type(content).__name__
        raise InputError(f"{path} holds no weights ({what}). Save model.state_dict().")
    fitting = [found for found in every if not (found.missing or found.misshapen)]
    if key is not None and not any(_names(key, found.name) for found in fitting):
        fitting = [] if (named := [found for found in every if _names(key, found.name)]) else fitting
        every = named or every
    if not fitting:
        best = max(every, key=lambda found: (len(found.keys), -len(found.misshapen)))
        problems = {"missing": best.missing, "not in the model": _unused(best), "of another shape": best.misshapen}
        listed = "; ".join(f"{len(names)} {what}: {some(names)}" for what, names in problems.items() if names)
        raise InputError(f"The weights in {path} do not fit the model ({listed}). Give the model that they came from.")
    place, guesses = choose([found.name for found in fitting], key, path)
    chosen = fitting[place]
    if key is None and len(fitting) == 1:
        guesses += _other_averages(content, chosen, path)
    if unused := _unused(chosen, fitting):
        sentence = f"The model has no place for {len(unused)} of the tensors in {path}, left unused: {some(unused)}."
        guesses.append(Guess("weights", sentence, OPTION, doubtful=not all(map(FOR_TRAINING.search, unused))))
    return chosen, guesses


def _names(key: str, name: str) -> bool:
    """Whether the user's key stands for this name. `ema` will do for `state_dict.ema.module`."""
    return key == name or f".{key.strip('.')}." in f".{name}."


def choose(names: Sequence[str], key: str | None, path: Path) -> tuple[int, list[Guess]]:
    """The place of the weights to load, among several that would do."""
    if key is not None:
        chosen = [key] if key in names else [name for name in names if _names(key, name)]
        exact = [name for name in chosen if _stem(f"{name.removeprefix(key)}.".lstrip(".")) == ""]
        if len(exact or chosen) != 1:
            raise InputError(
                f"{key!r} names {len(chosen) or 'none'} of the sets of weights in {path} that fit the model. "
                f"Give {OPTION} one of: {', '.join(names)}."
            )
        return names.index((exact or chosen)[0]), []
    if len(names) == 1:
        said = Guess("weights", f"The weights are those under {names[0]!r} in {path}.", OPTION)
        return 0, [] if names[0] == TOP else [said]
    raw = [name for name in names if not AVERAGED.search(name)]
    usual = [name for name in raw if set(name.split(".")) <= {"", *WRAPPERS}]
    if not usual and len(raw) != 1:
        raise InputError(
            f"{path} holds {len(names)} sets of weights that fit the model. Give {OPTION} one of: {', '.join(names)}."
        )
    name = min(usual or raw, key=lambda name: ("", *WRAPPERS, name.split(".")[0]).index(name.split(".")[0]))
    others = [other for other in names if other != name]
    listed = " and ".join(f"{other!r}{' (averaged)' if AVERAGED.search(other) else ''}" for other in others)
    sentence = (
        f"The weights are those under {name!r} in {path}, which also holds {listed}. "
        f"If you deploy those, pass {OPTION} {others[0]}."
    )
    return names.index(name), [Guess("weights", sentence, OPTION, doubtful=True)]


def no_choice(path: Path | str) -> InputError:
    return InputError(f"{OPTION} chooses within a PyTorch checkpoint, but {path} has one set of weights. Leave it out.")


def _other_averages(content: Any, chosen: Match, path: Path) -> Iterator[Guess]:
    """Some libraries keep the averages as a list, or without the buffers."""
    for key, value in content.items() if isinstance(content, Mapping) else ():
        if AVERAGED.search(str(key)) and key not in chosen.route and _has_weights(value):
            sentence = (
                f"The weights are those under {chosen.name!r} in {path}. It also holds averaged ones under {key!r}, "
                "which are no state dict of this model. If you deploy those, save them as one."
            )
            yield Guess("weights", sentence, "--weights", doubtful=True)


def _has_weights(value: Any) -> bool:
    parts = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return any((isinstance(part, Tensor) and part.ndim > 1) or _has_weights(part) for part in parts)


def _unused(chosen: Match, others: Sequence[Match] = ()) -> list[str]:
    used = {key for found in (chosen, *others) if found.holder is chosen.holder for key in found.keys.values()}
    return [str(key) for key, value in state_of(chosen.holder).items() if key not in used and isinstance(value, Tensor)]


def some(names: Sequence[str]) -> str:
    return ", ".join(sorted(names)[:12]) + (", ..." if len(names) > 12 else "")
