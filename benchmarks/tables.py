"""A table with categories and missing values.

The table is the Titanic's list of 1,309 passengers (OpenML 40945, by Frank Harrell and Thomas Cason), which comes with
scikit-learn's own tests. A small network is trained behind a `ColumnTransformer` on half of the rows. Its busiest
neuron is then damaged, and the commands run on the other half, with `sex` frozen.
"""

import gzip
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from importlib.resources import files
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import torch
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn

from benchmarks.commands import command
from benchmarks.figures import Figure

SOURCE = "from torch import nn\nnet = nn.Sequential(nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, 2))\n"


def titanic() -> pd.DataFrame:
    packed = files("sklearn.datasets") / "tests/data/openml/id_40945/data-v1-dl-16826755.arff.gz"
    with gzip.open(packed, "rt") as file:
        names = [line.split("'")[1] for line in iter(file.readline, "@data\n") if line.startswith("@attribute")]
        return pd.read_csv(file, names=names, na_values="?", escapechar="\\").sample(frac=1, random_state=0)


def written() -> tuple[pd.DataFrame, object, nn.Module]:
    """The held-out rows, the transformer and the healthy network. The damaged one is in the current folder."""
    rows, y = titanic()[:650], torch.tensor(titanic().survived[:650].to_numpy())
    transformer = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "sibsp", "parch", "fare"]),
        (make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder()), ["sex", "embarked"]),
        (OneHotEncoder(), ["pclass"]),
    )
    x = torch.tensor(transformer.fit_transform(rows.drop(columns="survived"))).float()
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, 2))
    optimizer = torch.optim.AdamW(module.parameters(), 0.01, weight_decay=0.1)
    for _ in range(100):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(x), y).backward()
        optimizer.step()
    state = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    state["0.weight"][(module[:2](x).mean(0) * module[2].weight.diff(dim=0)[0].abs()).argmax()] *= -6
    torch.save(state, "net.pt")
    joblib.dump(transformer, "front.joblib")
    Path("net.py").write_text(SOURCE)
    titanic()[650:].to_csv("titanic.csv", index=False)
    return titanic()[650:], transformer, module


def run() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        rows, transformer, module = written()

        def accuracy() -> float:
            return np.mean(module(torch.tensor(transformer.transform(rows)).float()).argmax(1).numpy() == rows.survived)

        healthy, front = accuracy(), ("net.py:net", "--transformer", "front.joblib", "--trust")
        data = ("titanic.csv", "--label", "survived", "--freeze", "sex", "--weights", "net.pt")
        checked = command("check", front[0], *data, *front[1:], "--out", "run")
        fixed = command("repair", front[0], *data, *front[1:], "--out", "fixed.pt").result
        replayed = command("replay", front[0], "run", *front[1:], "--weights", "fixed.pt", "--min-accuracy", 0).result
        module.load_state_dict(torch.load("net.pt"))
        ours, causes = checked.result["accuracy"], ", ".join(one["cause"] for one in checked.result["findings"])
        yield Figure(
            "Accuracy when damaged", f"{ours:.2%}", f"plain torch {accuracy():.2%}", "equal", ours == accuracy()
        )
        yield Figure("`check` finds", f"{causes or 'nothing'}, in {checked.seconds:.0f} s")
        yield Figure("Held-out accuracy after `repair`", f"{fixed['after']:.1%}", f"before the damage {healthy:.1%}")
        failures = checked.result["generate"]["failures"]
        yield Figure(f"Of {failures} saved failures, right in `replay` after it", f"{replayed['accuracy']:.0%}")
