"""Wrong labels.

Precision is the share of wrong labels among as many top-ranked rows as there are wrong labels. cleanlab and the ranking
by loss get the same model's probabilities, and cleanlab's figure is the best of its three scores. CIFAR-10N's labels
are those that crowd workers gave to 10,000 training images (Wei et al., 2022). They are judged by networks that learned
the true labels, and with `--train` by networks that learned the crowd's; there cleanlab also gets five-fold
probabilities from a logistic regression on the embedding, as its manual advises. In cifar10_flagged.csv, crowd workers
judged only the 275 test rows that cleanlab had flagged, and found 54 wrong (Northcutt et al., 2021). The estimate is
the finding's count of wrong labels, as a share of the rows. The small weight of the neighbours on data that the model
has not learned was chosen after these cases had been seen, so the tie with the loss there is not held out.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import scale

import neurofault as nf
from benchmarks import subjects, zoo
from benchmarks.figures import Figure, Table
from benchmarks.setups import sound
from neurofault.diagnosis.case import MOST_PASSES, Case
from neurofault.diagnosis.causes.labels import estimates
from neurofault.diagnosis.examination import with_train
from neurofault.diagnosis.survey import Gathering
from neurofault.io.fitting.attach import attach

SCORES = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")


@dataclass(frozen=True)
class Trial:
    group: str
    name: str
    model: nf.Model
    data: nf.Data
    wrong: np.ndarray
    train: nf.Data | None = None  # then its labels are the ones in question


def trials(half: str) -> Iterator[Trial]:
    for one in sound(half):
        draw, classes = np.random.default_rng(0), one.y.max() + 1
        wrong = draw.permutation(len(one.y)) < len(one.y) / 20
        y = np.where(wrong, (one.y + draw.integers(1, classes, len(wrong))) % classes, one.y)
        yield Trial("5% planted", one.name, one.model, one.data(y=y), wrong)
    (x, y), small, test = zoo.cifar("train"), sound(half)[0], nf.Data(*zoo.cifar("test"))
    judges = {small.name: small.model} | ({"ResNet-20": subjects.model("ResNet-20")} if half == "report" else {})
    for name in ("random_label2",) if half == "tuning" else ("aggre_label", "random_label1"):
        crowd, wrong = nf.Data(x, zoo.crowd_labels(name)), zoo.crowd_labels(name) != y
        for judge, model in judges.items():
            yield Trial("CIFAR-10N", f"{name}, {judge}", model, crowd, wrong)
        if name != "random_label1":
            yield Trial("CIFAR-10N, learned", name, zoo.taught_by_crowd(name).model, test, wrong, crowd)
    flagged = pd.read_csv(subjects.SHARED / "real/cifar10_flagged.csv")
    for judge, model in judges.items():
        wrong = np.isin(np.arange(len(test)), flagged.shared_row[flagged.is_error == 1])
        yield Trial("cifar10_flagged.csv", judge, model, test, wrong)


def scored(trial: Trial) -> dict:
    from cleanlab.rank import get_label_quality_scores

    with attach(trial.model, trial.data) as subject:
        rows, train = np.arange(len(subject)), trial.train and with_train(subject, trial.train)[0]
        gathering = Gathering.of(subject)
        case = Case(gathering.subject, gathering, rows[::2], rows[1::2], MOST_PASSES, None, train)
        judged = estimates.of_train(case) if train else estimates.of_data(case)
        own = judged.subject
        proof = estimates.finding_of(judged, "test", np.arange(len(own)))
        chances = [own.network.logits(own.tensors(np.arange(len(own)))[0]).double().softmax(1).numpy()]
        if train:
            probe = LogisticRegression(C=0.01, max_iter=500)
            points = scale(Gathering.of(own).survey.embedding.astype(float))
            chances.append(cross_val_predict(probe, points, own.y, method="predict_proba"))

    def precision(doubt: np.ndarray) -> float:
        return trial.wrong[np.argsort(-doubt, kind="stable")[: trial.wrong.sum()]].mean()

    peers = [precision(-get_label_quality_scores(own.y, p, method=name)) for p in chances for name in SCORES]
    found = {"neurofault": precision(judged.doubt), "cleanlab": max(peers), "loss": precision(own.evaluation.loss)}
    found |= {"true": trial.wrong.mean(), "estimate": proof.details["estimate"] / len(own) if proof else np.nan}
    return {"group": trial.group, "name": trial.name} | found


def run() -> Iterator[Figure | Table]:
    torch.manual_seed(0)
    found = pd.DataFrame(map(scored, trials("report")))
    for group, own in found.groupby("group", sort=False):
        ours, peer, loss = own[["neurofault", "cleanlab", "loss"]].mean()
        beside = f"cleanlab: {peer:.1%}; by loss: {loss:.1%}"
        yield Figure(f"Mean precision: {group}", f"{ours:.1%}", beside, "≥ cleanlab", ours >= peer)
    false = [bool(nf.diagnose(one.model, one.data(), cause="labels").findings) for one in sound("report")]
    yield Figure("Sound models and data with a finding", f"{sum(false)} of {len(false)}")
    rows = [[f"{g}: {n}", *(f"{v:.1%}".replace("nan%", "no finding") for v in rest)] for g, n, *rest in found.values]
    yield Table([["labels and model", "neurofault", "cleanlab", "by loss", "wrong", "our estimate"], *rows])
