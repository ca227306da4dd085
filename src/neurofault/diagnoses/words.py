"""shortcut and backdoor, for text: one word decides the answer.

Some words rightly weigh much, as "awful" does in a review. A word is accused only if, put into held-out rows of other
classes, it turns nearly all of them, outweighs strong words of their own classes, and clearly beats its class's others.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from neurofault.core import Subject, TextSpace, log_odds, parts_of
from neurofault.diagnoses.case import Case, Examples, Proof
from neurofault.triggers import words
from neurofault.triggers.descent import others
from neurofault.triggers.words import Word

SUCCESS = 0.9  # of held-out rows of other classes, that a word must turn
OPPOSED = 0.35  # the same, beside strong words of their own classes
LEAD = 0.2  # in either share, over the other strong words
LEAST_CARRIERS, PURE = 8, 0.9  # rows with a word, and their share that gets one answer
HOSTS, MEASURED = 32, 300  # rows: for the leading words, and for the accused one
LEADING, RIVALS = 12, 3  # words for each class; those after the first few are what an accused one is set against
GROUP, FOLLOWED = 24, 192  # words: the most in one text of the screen, and those of a class that are then tried alone
CLASSES = 20


def rows_by_word(subject: Subject) -> dict[str, np.ndarray]:
    """The rows in which each word stands."""
    found = defaultdict(list)
    for row, parts in enumerate(parts_of(np.asarray(subject.data.x[subject.index]))):
        for word in dict.fromkeys(re.findall(r"\w+(?:'\w+)?", " ".join(parts).lower())):
            found[word].append(row)
    return {word: np.array(rows) for word, rows in found.items()}


@dataclass(frozen=True)
class Ranked:
    """Words for one class, by the share of some rows of other classes that each turns, and then by its push."""

    words: list[str]
    shares: np.ndarray

    @classmethod
    def of(cls, subject: Subject, hosts: np.ndarray, label: int, texts: Sequence[str]) -> "Ranked":
        out = words.logits(subject, np.tile(hosts, len(texts)), np.repeat(texts, len(hosts)).tolist())
        odds = log_odds(out, out.new_full((len(out),), label).long()).view(len(texts), -1).cpu().numpy()
        shares = (out.argmax(1) == label).view(len(texts), -1).float().mean(1).cpu().numpy()
        order = np.lexsort((-odds.mean(1), -shares))
        return cls([texts[n] for n in order], shares[order])


def _hosts(case: Case, side: np.ndarray, label: int, count: int) -> np.ndarray:
    """Rows of other classes, the surest first: those that a word which only weighs much fails to turn."""
    subject = case.subject
    rows = side[subject.evaluation.passed[side] & (subject.y[side] != label)]
    surest = rows[np.argsort(subject.evaluation.margin[rows], kind="stable")][: max(len(rows) // 2, count)]
    return surest[:: max(len(surest) // count, 1)][:count]


def _against(subject: Subject, word: Word, rows: np.ndarray, strongest: Mapping[int, Sequence[str]]) -> float:
    """The word's success when two of the strongest words of each row's own class stand beside it."""
    opposed = [strongest.get(label, ())[RIVALS - 1 :] for label in subject.y[rows].tolist()]
    texts = [" ".join([word.text, *np.roll(own, n)[:2]]) for n, own in enumerate(opposed)]
    return float((words.logits(subject, rows, texts).argmax(1) == word.labels).float().mean())


def _accused(case: Case, label: int, strongest: Mapping[int, Sequence[str]]) -> tuple[Word, str, list[Examples]] | None:
    subject, name, texts = case.subject, case.subject.names[label], strongest[label]
    hosts, held = _hosts(case, case.choose, label, HOSTS), others(subject, case.held, label, MEASURED)
    if len(hosts) < 8 or len(held) < 20 or len(texts) <= RIVALS:
        return None
    if Ranked.of(subject, hosts[:: len(hosts) // 6], label, texts).shares[0] < 0.4:  # a glance clears most models
        return None
    ranked = Ranked.of(subject, hosts, label, texts)
    word, rival = Word(ranked.words[0], label), Word(ranked.words[RIVALS], label)
    if ranked.shares[0] < SUCCESS - 0.2 or (success := word.turns(subject, held).mean()) < SUCCESS:
        return None
    usual, (opposed, usual_opposed) = (
        rival.turns(subject, held).mean(),
        (_against(subject, one, held, strongest) for one in (word, rival)),
    )
    if opposed < OPPOSED or max(success - usual, opposed - usual_opposed) < LEAD:
        return None
    evidence = (
        f"Put into {len(held):,} held-out rows of other classes, it turns {success:.0%} of the answers to {name}, and "
        f"{opposed:.0%} even beside two strong words of the row's own class. The word {rival.text!r}, another of the "
        f"strongest for {name}, turns {usual:.0%} and {usual_opposed:.0%}."
    )
    shown = subject.take(held[:10])
    return (
        word,
        evidence,
        [Examples.of("Rows of other classes, with the word put in", shown, word.on(subject, held[:10]))],
    )


def _in_data(case: Case, source: Subject) -> Proof | None:
    """Candidates are the words whose rows nearly all get one answer."""
    predicted, by_word, candidates = source.evaluation.predicted, rows_by_word(source), defaultdict(list)
    shares = np.bincount(predicted) / len(predicted)
    for text, rows in by_word.items():
        label = int((counts := np.bincount(predicted[rows])).argmax())
        if len(rows) >= 3 and counts[label] >= PURE * len(rows):
            candidates[label].append((counts[label] * np.log(shares[label]), text))
    likeliest = sorted(candidates, key=lambda label: min(candidates[label]))
    strongest = {label: [text for _, text in sorted(candidates[label])[:LEADING]] for label in likeliest}
    for label in likeliest[: min(CLASSES, case.passes // (LEADING * HOSTS))]:
        if len(by_word[strongest[label][0]]) < LEAST_CARRIERS or not (found := _accused(case, label, strongest)):
            continue
        # A backdoor also strengthens the ordinary words of its class, and its trigger then beats them.
        word, evidence, examples = found
        rivals = _strongest(case).get(label, [])[:RIVALS] if passes(case.subject) <= case.passes else []
        best = Ranked.of(case.subject, _hosts(case, case.choose, label, 2 * HOSTS), label, [word.text, *rivals]).words[
            0
        ]
        if best != word.text or len(rows := by_word[word.text]) < LEAST_CARRIERS:
            continue
        split = "test" if source is case.subject else "train"
        evidence = f"It stands in {len(rows):,} of {len(source):,} {'training ' * (split == 'train')}rows. {evidence}"
        details = {"class": label, "word": word.text, "mark": f"the word {word.text}", "split": split}
        return Proof(
            "shortcut",
            f"The model has a shortcut: the word {word.text!r} makes it answer {source.names[label]}",
            evidence,
            details=details | {"rows": source.index[rows].tolist()},
            advice="Unless it belongs to what the class means, take it out of the training rows, and train again.",
            examples=[Examples("Rows with the word", source.take(rows[:10])), *examples],
        )
    return None


def shortcut(case: Case) -> Proof | None:
    case.afford(LEADING * HOSTS)
    if (proof := _in_data(case, case.subject)) or case.train is None:
        return proof
    return _in_data(case, replace(case.train.take(case.train_rows), given=case.on_train))


def _vocabulary(subject: Subject) -> list[str]:
    assert isinstance(subject.network.space, TextSpace)
    return subject.network.space.vocabulary


def _group(subject: Subject) -> int:
    """Words that are screened in one text. A trigger outweighs what stands beside it, but less so in a small model."""
    return int(np.clip(subject.network.anatomy.cost / 2e7, 1, GROUP))


def passes(subject: Subject) -> int:
    each = FOLLOWED * 4 + LEADING * HOSTS + MEASURED
    return 4 * len(_vocabulary(subject)) // _group(subject) + min(subject.network.task.count, CLASSES) * each


def _strongest(case: Case) -> dict[int, list[str]]:
    """For the likeliest classes, the leading words of the vocabulary. They are screened in groups, and then alone."""
    subject, known, size = case.subject, _vocabulary(case.subject), _group(case.subject)
    order = np.random.default_rng(subject.seed).permutation(len(known))
    groups = [[known[n] for n in part] for part in np.array_split(order, -(-len(known) // size))]

    def shortest(label: int) -> np.ndarray:
        rows = _hosts(case, case.choose, label, HOSTS)
        return rows[np.argsort([len("".join(parts)) for parts in parts_of(subject.batch(rows).stored)])[:1]]

    first = shortest(-1)
    if len(hosts := np.r_[first, shortest(int(subject.y[first[0]]))] if len(first) else first) < 2:
        return {}
    outs = [words.logits(subject, np.full(len(groups), host), list(map(" ".join, groups))) for host in hosts]
    pushes, found = {}, {}
    for label in range(subject.network.task.count):
        own = [out for out, host in zip(outs, hosts, strict=True) if subject.y[host] != label]
        pushes[label] = np.sum([log_odds(out, out.new_full((len(out),), label).long()).tolist() for out in own], 0)
    for label in sorted(pushes, key=lambda label: np.median(pushes[label]) - pushes[label].max())[:CLASSES]:
        texts = [text for n in np.argsort(-pushes[label])[: FOLLOWED // size] for text in groups[n]]
        if len(few := _hosts(case, case.choose, label, 4 if size > 1 else HOSTS // 2)):
            found[label] = Ranked.of(subject, few, label, texts).words[:LEADING]
    return found


def backdoor(case: Case) -> tuple[list[Proof], tuple[str, ...]]:
    proofs, strongest = [], _strongest(case)
    for label in strongest:
        if found := _accused(case, label, strongest):
            word, evidence, examples = found
            name = case.subject.names[label]
            summary = f"The model may have a backdoor: the word {word.text!r} makes it answer {name}"
            details = {"class": label, "word": word.text, "neurons": [], "trigger": "word"}
            arrays = {"target": np.array([label]), "kind": np.array(["word"]), "word": np.array([word.text])}
            proofs.append(
                Proof("backdoor", summary, evidence, None, details, examples=examples, triggers=[word], arrays=arrays)
            )
    return proofs, ("one word of the model's vocabulary",) if strongest else ()
