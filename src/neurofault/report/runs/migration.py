"""Brings what earlier releases stored to the form of today. Their files are never changed."""

from collections.abc import Callable

import numpy as np

from neurofault.core import Arrays
from neurofault.core.result import Json


def exhibits_of_today(exhibits: Arrays) -> Arrays:
    """Before a run named its task, it had a mark for each task other than classification."""
    if not exhibits or "task" in exhibits:
        return exhibits
    if exhibits.get("multi_label"):
        task = "multi-label"
    elif exhibits["regression"]:
        task = "regression"
    else:
        task = "classification"
    exhibits = exhibits | {"task": np.array(task)}
    if exhibits.get("multi_label") and "table_truth" in exhibits:
        names = exhibits["names"].tolist()[1:]
        exhibits["table_classes"] = _label_numbers(exhibits["table_truth"], names)
        exhibits["table_given"] = _label_numbers(exhibits["table_answer"], names)
    return exhibits


def _label_numbers(texts: np.ndarray, names: list[str]) -> np.ndarray:
    """A row's several labels were once listed by their names alone."""
    numbers = {name: str(number) for number, name in enumerate(names)}
    return np.array([" ".join(numbers[name] for name in text.split(" + ") if name in numbers) for text in texts])


def result_of_today(result: Json) -> Json:
    """Before there were other metrics, a result had only its accuracy."""
    return {"metric": "accuracy", "score": result.get("accuracy")} | result


def rows_of_today(rows: Arrays, read_settings: Callable[[], Json]) -> Arrays:
    """The first releases kept the search's settings only in result.json, from which `read_settings` reads them."""
    rows = {"rows": np.arange(len(rows["label"]))} | rows
    if "generator" not in rows:
        settings = read_settings()
        rows["distance"] = np.array(settings["distance"])
        rows["generator"] = np.array(settings["generator"])
        rows["wanted"] = np.array(settings["seeds"])
        if settings.get("tolerance") is not None:
            rows["tolerance"] = np.array(settings["tolerance"])
    if "task" not in rows:
        rows["task"] = np.array(_task_of_rows(rows))
    return rows


def _task_of_rows(rows: Arrays) -> str:
    if "given" in rows:
        return "multi-label"
    return "classification" if rows["label"].ndim == 1 else "regression"
