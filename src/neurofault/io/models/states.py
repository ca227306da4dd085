"""Finds which of the tensors in a checkpoint are the model's: under which key, and behind which prefix."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from neurofault.core import Guess
from neurofault.core.errors import InputError
from neurofault.io.models.unloaded import why_misshapen, why_missing

# Training scripts usually store the weights under one of these keys. An earlier one is preferred.
USUAL_KEYS = ("state_dict", "model_state_dict", "model", "model_state", "net", "network", "module", "weights")
PREFIXES = ("module.", "model.", "net.")
COMPILED = "_orig_mod."  # torch.compile puts this into names at any depth.
AVERAGED = re.compile(r"(?<![a-z])(ema|swa|averaged?|avg|shadow)", re.IGNORECASE)
FOR_TRAINING = re.compile(r"loss|criterion|metric|n_averaged", re.IGNORECASE)
OPTION = "--weights-key"
TOP = "."  # This is the name of weights that lie under no key and have no prefix.
MOST_LISTED = 12  # A message lists no more names than this.

Route = tuple[Any, ...]  # The keys that lead from the top of a checkpoint to something in it.


@dataclass(frozen=True)
class Match:
    """One way to fill the model from a checkpoint."""

    route: Route
    holder: Any  # The route leads to this state dict or module.
    prefix: str
    keys: dict[str, str]  # This gives the holder's key for each of the model's.
    missing: list[str]
    misshapen: dict[str, str]  # This has both shapes of each tensor that is stored in another.

    @property
    def name(self) -> str:
        return ".".join([*map(str, self.route), self.prefix]).strip(".") or TOP

    @property
    def unloaded(self) -> dict[str, str]:
        """For each tensor that it cannot fill, a clause that says why."""
        unused = _unused(self)
        of_shape = {name: why_misshapen(shapes) for name, shapes in self.misshapen.items()}
        return {name: why_missing(name, unused) for name in self.missing} | of_shape

    @property
    def fits(self) -> bool:
        return not self.missing and not self.misshapen


def state_of(holder: Any) -> Mapping[str, Any]:
    return holder.state_dict() if isinstance(holder, nn.Module) else holder


def holders(content: Any, route: Route = ()) -> Iterator[tuple[Route, Any]]:
    """Every module and every mapping of tensors in the content, with the keys that lead to it."""
    if isinstance(content, nn.Module):
        yield route, content
    elif isinstance(content, Mapping):
        if any(isinstance(value, Tensor) and value.ndim > 0 for value in content.values()):
            yield route, content
        for key, value in content.items():
            yield from holders(value, (*route, key))


def match(
    model_state: Mapping[str, Any], content: Any, key: str | None, path: Path, strict: bool = True
) -> tuple[Match, list[Guess]]:
    """Finds where the content has the model's state dict, or half of it if not `strict`. `key` is the user's choice."""
    candidates: list[Match] = []
    for route, holder in holders(content):
        candidates.extend(_matches(model_state, route, holder))
    if not candidates:
        what = f"only {some(list(map(str, content)))}" if isinstance(content, Mapping) else type(content).__name__
        raise InputError(f"{path} holds no weights ({what}). Save model.state_dict().")

    if key is not None:
        named = [candidate for candidate in candidates if _stands_for(key, candidate.name)]
        if named and not any(candidate.fits for candidate in named):
            return _in_part(named, path, strict)
    fitting = [candidate for candidate in candidates if candidate.fits]
    if not fitting:
        return _in_part(candidates, path, strict)

    index, guesses = choose([candidate.name for candidate in fitting], key, path)
    chosen = fitting[index]
    if key is None and len(fitting) == 1:
        guesses += _other_averages(content, chosen, path)
    unused = _unused(chosen, fitting)
    if unused:
        sentence = f"The model has no place for {len(unused)} of the tensors in {path}, left unused: {some(unused)}."
        only_for_training = all(FOR_TRAINING.search(name) for name in unused)
        guesses.append(Guess("weights", sentence, OPTION, doubtful=not only_for_training))
    return chosen, guesses


def _without_prefixes(name: str) -> str:
    while name.startswith(PREFIXES):
        name = name.split(".", 1)[1]
    return name


def _spellings(name: str) -> tuple[str, str]:
    """The names that a tensor of the model may be stored under. The whole name comes first, because it wins."""
    whole = name.replace(COMPILED, "")
    return whole, _without_prefixes(whole)


def _matches(model_state: Mapping[str, Any], route: Route, holder: Any) -> Iterator[Match]:
    """Yields a match for each prefix behind which some name of the model stands, the shortest prefix first."""
    state = state_of(holder)
    stored = {key.replace(COMPILED, ""): key for key in state if isinstance(key, str)}
    spellings = {name: _spellings(name) for name in model_state}
    wanted = {spelling for pair in spellings.values() for spelling in pair}
    seen = []
    for prefix in _prefixes(stored, wanted):
        keys = {}
        for name, (whole, short) in spellings.items():
            if prefix + whole in stored:
                keys[name] = stored[prefix + whole]
            elif prefix + short in stored:
                keys[name] = stored[prefix + short]
        if keys in seen:
            continue
        seen.append(keys)
        yield Match(route, holder, prefix, keys, _missing(model_state, keys), _misshapen(model_state, state, keys))


def _prefixes(stored: Collection[str], wanted: Collection[str]) -> list[str]:
    """The empty prefix, and all that stand before a wanted name in a stored one. The shortest comes first."""
    prefixes = {""}
    for key in stored:
        for dot in re.finditer(r"\.", key):
            if key[dot.end() :] in wanted:
                prefixes.add(key[: dot.end()])
    return sorted(prefixes, key=lambda prefix: (len(prefix), prefix))


def _missing(model_state: Mapping[str, Any], keys: Mapping[str, str]) -> list[str]:
    # Tensors are compared by identity, because safetensors stores tied weights once.
    covered = {id(model_state[name]) for name in keys}
    needed = [name for name in model_state if not name.endswith("num_batches_tracked")]
    return [name for name in needed if id(model_state[name]) not in covered]


def _misshapen(model_state: Mapping[str, Any], state: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, str]:
    """Describes each tensor that is stored in another shape than the model has it in."""
    descriptions = {}
    for name, key in keys.items():
        tensor = model_state[name]
        if not isinstance(tensor, Tensor) or nn.parameter.is_lazy(tensor):
            continue
        stored_shape = tuple(getattr(state[key], "shape", ()))
        if stored_shape != tensor.shape:
            descriptions[name] = f"{stored_shape} for {tuple(tensor.shape)}"
    return descriptions


def _in_part(candidates: Sequence[Match], path: Path, strict: bool) -> tuple[Match, list[Guess]]:
    """The candidate that comes closest, without the tensors that do not fit, or else an error that names those."""
    best = max(candidates, key=lambda candidate: (len(candidate.keys), -len(candidate.misshapen)))
    misshapen = [f"{name} {shapes}" for name, shapes in best.misshapen.items()]
    problems = {"missing": best.missing, "not in the model": _unused(best), "of another shape": misshapen}
    listed = "; ".join(f"{len(names)} {what}: {some(names)}" for what, names in problems.items() if names)
    misfit = f"The weights in {path} do not fit the model ({listed})."
    keys = {name: key for name, key in best.keys.items() if name not in best.misshapen}
    if strict or len(keys) < len(best.missing) + len(misshapen):
        raise InputError(f"{misfit} Give the model that they came from.")
    guess = Guess("weights", f"{misfit} Those keep the values that the code gives them.", "--weights", doubtful=True)
    return replace(best, keys=keys), [guess]


def _stands_for(key: str, name: str) -> bool:
    """Whether the user's key stands for this name. `ema` will do for `state_dict.ema.module`."""
    return key == name or f".{key.strip('.')}." in f".{name}."


def choose(names: Sequence[str], key: str | None, path: Path) -> tuple[int, list[Guess]]:
    """The index of the weights to load, among several sets that fit the model."""
    if key is not None:
        return names.index(_named_by_key(names, key, path)), []
    if len(names) == 1:
        if names[0] == TOP:
            return 0, []
        return 0, [Guess("weights", f"The weights are those under {names[0]!r} in {path}.", OPTION)]

    chosen = _likeliest(names, path)
    others = [name for name in names if name != chosen]
    listed = " and ".join(f"{name!r} (averaged)" if AVERAGED.search(name) else repr(name) for name in others)
    sentence = (
        f"The weights are those under {chosen!r} in {path}, which also holds {listed}. "
        f"If you deploy those, pass {OPTION} {others[0]}."
    )
    return names.index(chosen), [Guess("weights", sentence, OPTION, doubtful=True)]


def _named_by_key(names: Sequence[str], key: str, path: Path) -> str:
    named = [key] if key in names else [name for name in names if _stands_for(key, name)]
    exact = [name for name in named if _adds_only_prefixes(name, key)]
    best = exact or named
    if len(best) != 1:
        raise InputError(
            f"{key!r} names {len(named) or 'none'} of the sets of weights in {path} that fit the model. "
            f"Give {OPTION} one of: {', '.join(names)}."
        )
    return best[0]


def _adds_only_prefixes(name: str, key: str) -> bool:
    """Whether the name has nothing but the usual prefixes after the key, as `ema.module` has after `ema`."""
    rest = f"{name.removeprefix(key)}.".lstrip(".")
    return _without_prefixes(rest) == ""


def _likeliest(names: Sequence[str], path: Path) -> str:
    """The weights that are not averaged and lie under the most usual key."""
    preferred = ("", *USUAL_KEYS)
    raw = [name for name in names if not AVERAGED.search(name)]
    usual = [name for name in raw if all(part in preferred for part in name.split("."))]
    if usual:
        return min(usual, key=lambda name: preferred.index(name.split(".")[0]))
    if len(raw) == 1:
        return raw[0]
    raise InputError(
        f"{path} holds {len(names)} sets of weights that fit the model. Give {OPTION} one of: {', '.join(names)}."
    )


def no_choice(path: Path | str) -> InputError:
    return InputError(f"{OPTION} chooses within a PyTorch checkpoint, but {path} has one set of weights. Leave it out.")


def _other_averages(content: Any, chosen: Match, path: Path) -> Iterator[Guess]:
    """Points out averaged weights that cannot be loaded. Some libraries keep them as a list, or without the buffers."""
    if not isinstance(content, Mapping):
        return
    for key, value in content.items():
        if AVERAGED.search(str(key)) and key not in chosen.route and _has_weights(value):
            sentence = (
                f"The weights are those under {chosen.name!r} in {path}. It also holds averaged ones under {key!r}, "
                "which are no state dict of this model. If you deploy those, save them as one."
            )
            yield Guess("weights", sentence, "--weights", doubtful=True)


def _has_weights(value: Any) -> bool:
    """Whether it is a collection with a tensor of two or more axes in it, at any depth."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        return False
    return any((isinstance(part, Tensor) and part.ndim > 1) or _has_weights(part) for part in value)


def _unused(chosen: Match, others: Sequence[Match] = ()) -> list[str]:
    """The tensors in the chosen match's holder that none of these matches takes."""
    used: set[str] = set()
    for candidate in (chosen, *others):
        if candidate.holder is chosen.holder:
            used.update(candidate.keys.values())
    state = state_of(chosen.holder)
    return [str(key) for key, value in state.items() if key not in used and isinstance(value, Tensor)]


def some(names: Sequence[str]) -> str:
    """The first names in alphabetical order, for a message."""
    listed = ", ".join(sorted(names)[:MOST_LISTED])
    return f"{listed}, ..." if len(names) > MOST_LISTED else listed
