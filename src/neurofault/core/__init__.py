"""The ideas that every method works with. docs/architecture.md says what each one knows."""

from neurofault.core.data import Data, Files, all_labels, head, kind_of, revised
from neurofault.core.fitting import fit
from neurofault.core.model import Model, Weights, pick_device, with_weights
from neurofault.core.network import Network, gradient, log_odds, margin
from neurofault.core.origin import Columns, Guess, ModelOrigin
from neurofault.core.shards import Arrays, Runner, Shard, Work, cut
from neurofault.core.space import Space, space_of
from neurofault.core.subject import Outcome, Subject, answers, attach, generator_for
