"""The ideas that every method works with. docs/architecture.md says what each one knows."""

from neurofault.core.batch import Arrays, Batch
from neurofault.core.columns import Columns
from neurofault.core.data import Data, Files, all_labels, checksums, grouping, head, is_text, revised
from neurofault.core.evaluation import Evaluation, answers, near_chance
from neurofault.core.finding import Finding, Step
from neurofault.core.model import Model, Weights, pick_device, with_weights
from neurofault.core.network import Network, gradient
from neurofault.core.origin import Guess, ModelOrigin
from neurofault.core.perturbation import Ball, per_row
from neurofault.core.reading import Feed, Layout, Preprocessing, Reading
from neurofault.core.several import SeveralSpace
from neurofault.core.shards import Job, Load, Runner, cut, here
from neurofault.core.space import Space, as_tensor
from neurofault.core.subject import Subject, generator_for, turns
from neurofault.core.task import NO_ANSWER, Classification, MultiLabel, Regression, Task, log_odds, margin
from neurofault.core.text import TextSpace, parts_of, token_table, words_in
