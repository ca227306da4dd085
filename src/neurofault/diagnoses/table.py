"""The causes, from the simplest cure to the most invasive. Free of torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cause:
    words: str  # for a list of causes in a sentence
    repair: str | None = None  # the method of `repair` that cures it
    feeding: bool = False  # options cure it, and no weight may change until they have
    needs_classes: bool = False
    needs_train: bool = False
    of_data: bool = False  # it lies in the data, and no repair cures it


CAUSES = {
    "output": Cause("a faulty output", needs_classes=True),
    "class-order": Cause("class order", feeding=True, needs_classes=True),
    "preprocessing": Cause("preprocessing", feeding=True),
    "batch-norm": Cause("stale batch norm", "batch-norm"),
    "dead-neurons": Cause("dead neurons", "revive"),
    "class-bias": Cause("class bias", "rebalance", needs_classes=True),
    "leakage": Cause("leakage", needs_train=True),
    "overfit": Cause("overfitting", needs_train=True),
    "underfit": Cause("underfitting", needs_train=True),
    "neuron": Cause("a faulty neuron", "neurons"),
    "backdoor": Cause("a backdoor", "unlearn", needs_classes=True),
    "shortcut": Cause("shortcuts", needs_classes=True, of_data=True),
    "labels": Cause("wrong labels", needs_classes=True, of_data=True),
    "slice": Cause("weak slices", of_data=True),
}
