"""What a method or a cause may need of a task or a modality. This module does not import torch.

A method names what it needs, and a task or a modality names what it offers. So neither has to know the other.
"""

from enum import Enum


class Need(Enum):
    """Each value completes the sentence "It needs ..."."""

    # A task offers these.
    CLASSES = "rows that belong to classes"
    CLASS_SCORES = "classes that the model chooses among"
    THRESHOLDS = "labels that the model gives above a threshold"
    QUANTITIES = "answers that are numbers"
    LONE_ROWS = "answers that can be judged one row at a time"
    ONE_ANSWER = "one vector of scores or numbers for each row"
    REGIONS = "boxes or masks"

    # A modality offers these.
    NUMBERS = "inputs that are plain numbers"
    SIGNALS = "images or audio"
    PICTURES = "images"
    WORDS = "text"


OF_TASKS = frozenset(Need) - {Need.NUMBERS, Need.SIGNALS, Need.PICTURES, Need.WORDS}
