"""The search for failures of text. It adds edits while they bring a wrong answer nearer, then drops the needless ones.

`rivals` tries first the words by whose embeddings the margin is steepest, and then those whose edits have moved it
most. `noise`, the control, tries the same edits in random order, and gives no seed up. Each seed's search is a
coroutine that asks for a few rows at a time, so that the rows of all seeds go through the model together.
"""

import functools
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from neurofault.core import Arrays, Batch, Budget, Network, gradient, margin
from neurofault.core.judging import WITH_GRADIENT, failing, rechecked
from neurofault.modalities.text.slips import TextEdit, allowed, applied, edits_of
from neurofault.modalities.text.space import TextSpace, parts_of, token_table, words_in

QUERIES = 400  # for a seed, unless --queries says otherwise
ABREAST = 8  # the most edits that a seed tries at once. It starts with one, since most seeds break early.
CLEAR_GAIN = 0.08  # of what is left of the way to a wrong answer
WELL_ON = 0.3  # of the whole way
MOST_IDLE = 40  # tries without a clear gain, before a seed is given up
MOST_IDLE_WELL_ON = 130  # the same, for a seed that is well on its way
PATIENCE = 0.7  # a word's turn falls with this power of the tries that it has had


class Seen(NamedTuple):
    margin: float
    failing: int
    importance: np.ndarray | None  # by word, if it was asked for


class _Try(NamedTuple):
    edit: TextEdit
    kept: dict[TextEdit, float]  # the chosen edits that stay beside it, with what each has gained


# It yields some sets of edits, and whether it wants gradients, and is sent what the model makes of each.
Asking = Generator[tuple[Sequence[Sequence[TextEdit]], bool], list[Seen], None]


class _Embeddings(TorchFunctionMode):
    """Keeps the outputs of the table of tokens, as leaves of the graph."""

    def __init__(self, table: Tensor | None) -> None:
        super().__init__()
        self.table = table
        self.outputs: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        out = func(*args, **(kwargs or {}))
        if func is torch.nn.functional.embedding and args[1] is self.table:
            self.outputs.append(out.requires_grad_())
        return out


def knows(tokenizer: Any) -> Callable[[str], bool]:
    """Whether the model has one token for a word."""

    @functools.cache
    def is_word(word: str) -> bool:
        forms = (tokenizer.tokenize(form) for form in (f" {word}", f" {word.lower()}"))
        return any(len(tokens) == 1 and tokens[0] != tokenizer.unk_token for tokens in forms)

    return is_word


def _space(network: Network) -> TextSpace:
    assert isinstance(network.space, TextSpace)
    return network.space


def _steepness(network: Network, x: Tensor, y: Tensor) -> tuple[Tensor, list[np.ndarray | None]]:
    """The outputs, and for each row's tokens the length of the margin's gradient by their embeddings."""
    with torch.enable_grad(), _Embeddings(token_table(network.model.module)) as mode:
        out = network.run(x)[0]
        total = margin(*network.task.scores(out, y)).sum()
    present = network.preprocess.feed.present(x)  # type: ignore[union-attr]
    if present is None or not mode.outputs or mode.outputs[0].shape[:2] != present.shape:
        return out.detach(), [None] * len(x)
    lengths = gradient(total, mode.outputs[:1])[0].float().norm(dim=2).nan_to_num(0)
    return out.detach(), [row[own].cpu().numpy() for row, own in zip(lengths, present, strict=True)]


@dataclass
class _Seed:
    space: TextSpace
    parts: list[str]
    edits: list[list[TextEdit]]  # by word: those not yet tried
    most: int  # words that may change
    left: int  # queries
    guided: bool
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.chosen: dict[TextEdit, float] = {}  # with what each has gained
        self.tried = {self._tokens(())}
        self.failed = False

    def row(self, edits: Sequence[TextEdit]) -> list[str]:
        return applied(self.parts, edits)

    def _tokens(self, edits: Sequence[TextEdit]) -> tuple[int, ...]:
        return tuple(self.space.tokenize(np.array([self.row(edits)]))["input_ids"][0])

    def by_word(self, steepness: np.ndarray | None) -> np.ndarray:
        """Each word of the unedited seed has the greatest steepness among its tokens."""
        if steepness is None or not self.space.tokenizer.is_fast:
            return np.ones(len(self.edits))
        tokens = self.space.tokenize(np.array([self.parts]), return_offsets_mapping=True)
        spans = np.array(tokens["offset_mapping"][0])
        sides = np.array(tokens.sequence_ids(0))
        found = []
        for part, text in enumerate(self.parts):
            for word in words_in(text):
                start, end = word.span()
                found.append(steepness[(sides == part) & (spans[:, 0] < end) & (spans[:, 1] > start)].max(initial=0))
        return np.array(found) / (max(found, default=0) or 1)

    def _with(self, edit: TextEdit) -> dict[TextEdit, float]:
        """The chosen edits that can stay beside this one. Those that have gained least make room."""
        kept = {one: gain for one, gain in self.chosen.items() if set(one.words).isdisjoint(edit.words)}
        while kept and sum(len(one.words) for one in (*kept, edit)) > self.most:
            del kept[min(kept, key=kept.__getitem__)]
        return kept

    def _pick(self, edits: Sequence[TextEdit]) -> int:
        """Of a few at random, the guided search takes the one that the tokenizer cuts into the most pieces."""
        drawn = self.rng.integers(len(edits), size=3 if self.guided else 1).tolist()
        return max(drawn, key=lambda n: len(self.space.tokenizer.tokenize(edits[n].text)))

    def _fresh(self, appeal: np.ndarray, tries: np.ndarray, count: int) -> list[_Try]:
        """Up to `count` untried edits. They are added to their words' `tries`."""
        found: list[_Try] = []
        while len(found) < count and any(self.edits):
            sizes = np.array([len(edits) for edits in self.edits])
            turn = appeal / (1 + tries) ** PATIENCE * (sizes > 0)
            word = turn.argmax() if self.guided else self.rng.choice(len(sizes), p=sizes / sizes.sum())
            edit = self.edits[word].pop(self._pick(self.edits[word]))
            if len(edit.words) > self.most:
                continue
            kept = self._with(edit)
            tokens = self._tokens([*kept, edit])
            if tokens not in self.tried:  # the model may get what it has had already, as when it ignores case
                self.tried.add(tokens)
                tries[word] += 1
                found.append(_Try(edit, kept))
        return found

    def search(self, gradients: bool, gives_up: bool) -> Asking:
        with_gradient = gradients and self.guided and self.left > 2 * WITH_GRADIENT
        (seen,) = yield [()], with_gradient
        importance = np.ones(len(self.edits)) if seen.importance is None else seen.importance
        tries = np.zeros(len(self.edits))
        gains = np.zeros(len(self.edits))  # by word, the most that an edit of it has gained
        start = seen.margin
        best = start
        last_clear_gain = start
        idle = 0
        while True:
            appeal = importance**2 + 2 * gains / (gains.max(initial=0) or 1) + 1e-6
            count = min(1 + int(tries.sum()) // 12, ABREAST, self.left - len(self.chosen) - 1)
            trials = self._fresh(appeal, tries, count)
            if not trials:
                return
            answers = yield [[*kept, edit] for edit, kept in trials], False
            unedited = best - sum(self.chosen.values())
            for (edit, kept), seen in zip(trials, answers, strict=True):
                gain = seen.margin - unedited - sum(kept.values())
                gains[edit.words[0]] = max(gains[edit.words[0]], gain)
                if seen.margin > best or seen.failing >= 0:
                    best = seen.margin
                    self.chosen = kept | {edit: gain}
                if seen.failing >= 0:
                    self.failed = True
                    yield from self._shrink()
                    return
            idle += len(trials)
            if best > last_clear_gain * (1 - CLEAR_GAIN):
                last_clear_gain = best
                idle = 0
            most_idle = MOST_IDLE_WELL_ON if best > start * (1 - WELL_ON) else MOST_IDLE
            if gives_up and idle > most_idle:
                return

    def _shrink(self) -> Asking:
        """Drops edits, the least useful first, until the failure needs every one that it has."""
        needed: set[TextEdit] = set()
        while self.left and len(self.chosen) > 1:
            untested = [edit for edit in self.chosen if edit not in needed]
            if not untested:
                return
            weakest = min(untested, key=self.chosen.__getitem__)
            needed.add(weakest)
            (seen,) = yield [[edit for edit in self.chosen if edit != weakest]], False
            if seen.failing >= 0:
                del self.chosen[weakest]
                needed.clear()


def _stored(rows: Sequence[list[str]], like: np.ndarray) -> np.ndarray:
    return np.array(rows, object).reshape(len(rows), *like.shape[1:])


def _seeds(network: Network, batch: Batch, budget: Budget, guided: bool) -> list[_Seed]:
    space = _space(network)
    found = []
    is_word = knows(space.tokenizer)
    for parts, row in zip(parts_of(batch.stored), batch.rows, strict=True):
        edits = edits_of(parts, is_word)
        rng = np.random.default_rng([budget.seed, row])
        most = allowed(len(edits), budget.distance)
        found.append(_Seed(space, parts, edits, most, budget.queries or QUERIES, guided, rng))
    return found


def at_random(network: Network, batch: Batch, budget: Budget) -> np.ndarray:
    """The rows, each with as many random edits as the distance allows."""
    rows = []
    for seed in _seeds(network, batch, budget, False):
        by_word = [[edit for edit in edits if len(edit.words) == 1] for edits in seed.edits]
        by_word = [edits for edits in by_word if edits]
        words = seed.rng.permutation(len(by_word))[: seed.most]
        chosen = [by_word[word][seed.rng.integers(len(by_word[word]))] for word in words]
        rows.append(seed.row(chosen))
    return _stored(rows, batch.stored)


def _look(
    network: Network, asked: Sequence[tuple[_Seed, Sequence[TextEdit]]], stored: np.ndarray, y: Tensor, steep: bool
) -> Iterator[Seen]:
    x = network.decode(_stored([seed.row(edits) for seed, edits in asked], stored))
    if steep:
        parts = network.in_batches(len(x), lambda part: _steepness(network, x[part], y[part]))
        out = torch.cat([one for one, _ in parts])
        steepness = [row for _, rows in parts for row in rows]
    else:
        out = network.logits(x)
        steepness = [None] * len(x)
    margins = margin(*network.task.scores(out, y)).tolist()
    wrong = failing(network, out, y).tolist()
    for place, (seed, _) in enumerate(asked):
        seed.left -= WITH_GRADIENT if steep else 1
        yield Seen(margins[place], wrong[place], seed.by_word(steepness[place]) if steep else None)


def _run_together(network: Network, seeds: list[_Seed], stored: np.ndarray, y: Tensor, gives_up: bool) -> None:
    """Runs each seed's search to its end. Those that ask for gradients go first, since a pass gives them to all."""
    searches = [one.search(network.has_gradients, gives_up) for one in seeds]
    waiting = {number: next(one) for number, one in enumerate(searches)}
    while waiting:
        steep = any(wanted for _, wanted in waiting.values())
        now = {number: waiting.pop(number)[0] for number in list(waiting) if waiting[number][1] == steep}
        who = [number for number, trials in now.items() for _ in trials]
        asked = [(seeds[number], edits) for number, trials in now.items() for edits in trials]
        answers = _look(network, asked, stored, y[who], steep)
        for number, trials in now.items():
            with suppress(StopIteration):
                waiting[number] = searches[number].send(list(itertools.islice(answers, len(trials))))


def search(guided: bool, budget: Budget, finals: bool, network: Network, batch: Batch) -> Arrays:
    """The failures, and what is known of each seed."""
    seeds = _seeds(network, batch, budget, guided)
    y = network.tensor(batch.y)
    fixed = np.array([not any(one.edits) for one in seeds], bool)
    _run_together(network, seeds, batch.stored, y, gives_up=guided and not budget.queries)
    stored = _stored([seed.row(list(seed.chosen)) for seed in seeds], batch.stored)
    out = rechecked(network, stored)
    wrong = failing(network, out, y)
    keep = np.flatnonzero((wrong >= 0).cpu().numpy() & [seed.failed for seed in seeds] if seeds else [])
    changed = np.array([sum(len(edit.words) for edit in seed.chosen) for seed in seeds], int)
    shares = changed / np.maximum([len(seed.edits) for seed in seeds], 1)
    broken = np.isin(np.arange(len(seeds)), keep)
    arrays = {
        "x": stored[keep],
        "y": batch.y[keep],
        "predicted": network.task.answer(out, wrong).cpu().numpy()[keep],
        "source": batch.rows[keep],
        "distance": shares[keep],
        "beyond": np.zeros(len(keep), bool),
        "seed_queries": np.array([(budget.queries or QUERIES) - seed.left for seed in seeds], int),
        "seed_failing_iterations": broken.astype(int),
        "seed_fixed": fixed,
        "seed_loss": network.task.loss(out, y).cpu().numpy(),
        "seed_correct": ~broken,
    }
    if finals:
        arrays["seed_final"] = stored
    return arrays
