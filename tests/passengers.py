"""A made-up table with categories and missing values, its scikit-learn transformer, and a network behind that."""

import functools

import numpy as np
import pandas as pd
import torch
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support import fitted
from torch import nn


def passengers(count, seed):
    draw = np.random.default_rng(seed)
    frame = pd.DataFrame({
        "age": draw.integers(18, 80, count).astype(float),
        "port": draw.choice(["Cork", "Le Havre", "Malmö"], count),
        "fare": draw.uniform(5, 300, count).round(2),
        "deck": draw.choice([1, 2, 3], count),
        "ticket": draw.choice(["single", "return"], count),
    })  # fmt: skip
    score = (frame.age - 50) / 15 + (frame.fare - 150) / 80 + (frame.deck - 2) + 0.2 * (frame.port == "Cork")
    frame.loc[draw.random(count) < 0.1, "age"] = np.nan
    frame.loc[draw.random(count) < 0.05, "port"] = np.nan
    return frame, (score > 0).to_numpy().astype(int)


@functools.cache
def trained():
    frame, y = passengers(2000, 1)
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    categories = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    transformer = make_column_transformer(
        (numbers, ["age", "fare"]), (categories, ["port", "ticket"]), (OneHotEncoder(), ["deck"])
    )
    x = torch.tensor(transformer.fit_transform(frame)).float()
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return transformer, fitted(nn.Sequential(nn.Linear(10, 16), nn.ReLU(), nn.Linear(16, 2)), x, torch.tensor(y))


def predictions(module, frame):
    return module(torch.tensor(trained()[0].transform(frame)).float()).argmax(1).numpy()
