"""Gradient descent from scratch: AdamW on one cycle of the learning rate."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from neurofault.core import Need, Network
from neurofault.core.errors import InputError
from neurofault.core.progress import track
from neurofault.modalities.image.layout import channel_axis
from neurofault.papers.training.building import COLOUR_CHANNELS
from neurofault.papers.training.settings import TrainingSettings
from neurofault.runtime.pytorch import call

WEIGHT_DECAY = 0.05
WARM_UP = 0.15  # the share of the steps in which the learning rate rises
MAX_SHIFT = 0.1  # the share of its side by which augmentation moves an image

ReadBatch = Callable[[np.ndarray], tuple[Tensor, Tensor]]  # gives the inputs and the labels of some rows


def descend(network: Network, rows: int, read_batch: ReadBatch, settings: TrainingSettings) -> tuple[float, ...]:
    """Trains the network's module in place, and returns the mean loss of each epoch."""
    module = network.model.module
    epochs = settings.schedule.epochs
    # The rows are spread evenly over the batches, since batch normalization would refuse a last batch of one row.
    steps_per_epoch = max(rows // settings.schedule.batch_size, 1)
    steps = epochs * steps_per_epoch

    _set_to_training(network, with_dropout=settings.regularized)
    weight_decay = WEIGHT_DECAY if settings.regularized else 0.0
    optimizer = torch.optim.AdamW(module.parameters(), settings.rate, weight_decay=weight_decay, fused=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: _share_of_peak_rate(step, steps))
    augments = settings.regularized and network.preprocess.layout.shape[0] == COLOUR_CHANNELS

    losses = np.zeros(epochs)
    batches = _shuffled_batches(rows, epochs, steps_per_epoch)
    with torch.enable_grad():
        for epoch, batch_rows in track(batches, "training", steps):
            x, y = read_batch(batch_rows)
            if augments:
                x = _augmented(network, x)
            logits = call(module, network.preprocess(x), None, network.offers(Need.PICTURES))
            loss = nn.functional.cross_entropy(logits, y)
            if not math.isfinite(loss.item()):
                raise InputError(f"The loss became {loss.item()} in epoch {epoch + 1}. Give a lower --rate.")
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
            losses[epoch] += loss.item() / steps_per_epoch

    module.eval()
    module.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    return tuple(losses.tolist())


def _set_to_training(network: Network, with_dropout: bool) -> None:
    module = network.model.module
    layout = torch.channels_last if network.offers(Need.PICTURES) else torch.contiguous_format
    module.train()
    module.to(network.device, memory_format=layout)  # type: ignore[call-overload]
    for part in module.modules():
        if isinstance(part, nn.Dropout):
            part.train(with_dropout)


def _share_of_peak_rate(step: int, steps: int) -> float:
    """Rises in a straight line during the warm-up, and then falls to 0."""
    progress = (step + 0.5) / steps
    return float(np.interp(progress, (0, WARM_UP, 1), (0, 1, 0)))


def _shuffled_batches(rows: int, epochs: int, steps_per_epoch: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yields the epoch and the rows of each step."""
    for epoch in range(epochs):
        order = torch.randperm(rows).numpy()
        for batch_rows in np.array_split(order, steps_per_epoch):
            yield epoch, batch_rows


def _augmented(network: Network, x: Tensor) -> Tensor:
    """Mirrors half of the images, and moves each by a few pixels. The edge that is laid bare mirrors its neighbours."""
    if channel_axis(network.space) == 2:
        return _mirrored_and_moved(x)
    return _mirrored_and_moved(x.movedim(1, 3)).movedim(3, 1)


def _mirrored_and_moved(x: Tensor) -> Tensor:
    """`x` is (images, height, width, channels)."""
    count, height, width, _ = x.shape
    rows = _moved_places(count, height)
    columns = _moved_places(count, width)
    columns = columns.flip(1).where(torch.rand(count, 1) < 0.5, columns)
    images = torch.arange(count)
    return x[images[:, None, None], rows[:, :, None], columns[:, None]]


def _moved_places(count: int, side: int) -> Tensor:
    """For each image, the pixel that each place along one side is taken from, (count, side)."""
    most = round(MAX_SHIFT * side)
    places = torch.arange(side) + torch.randint(-most, most + 1, (count, 1))
    last = side - 1
    return last - (last - places.abs()).abs()
