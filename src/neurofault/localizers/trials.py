"""Trial refits: each candidate neuron alone, with only the network's tail run again."""

import torch
from torch import Tensor

from neurofault.core import Network, gradient
from neurofault.localizers.edits import Edit, descend
from neurofault.localizers.sampling import Sample
from neurofault.localizers.tail import Tail


class Trials:
    """The candidates of one layer on a sample. They share its recorded tails and every optimizer step."""

    def __init__(self, edit: Edit, sample: Sample) -> None:
        network: Network = edit.network
        self.edit, self.network, self.parts = edit, network, sample.batches(network.batch_size)
        self.tails = Tail.of_batches(network, [part.x for part in self.parts], edit.names)
        # Through dense layers, all candidates go as one batch. A convolution gains nothing from that.
        later = network.anatomy.layers[edit.place :]
        small = network.anatomy.cost < 1e7 and network.task.count <= 4096 and not network.anatomy.attention
        self.stacked = self.tails[0].faithful and all(layer.kind == "dense" for layer in later) and small

    def _losses(self, offsets: list[Tensor], number: int, rows: slice = slice(None)) -> Tensor:
        """Per candidate, on one batch."""
        weights = {name: tensor[rows] for name, tensor in self.edit.apart(offsets).items()}
        return self.parts[number].loss(self.network, self._outputs(self.tails[number], weights))

    def _outputs(self, tail: Tail, weights: dict[str, Tensor]) -> Tensor:
        if self.stacked:
            try:
                return torch.func.vmap(tail)(weights)
            except RuntimeError:  # an operation of this model cannot be mapped
                self.stacked = False
        return torch.stack([tail(dict(zip(weights, one, strict=True))) for one in zip(*weights.values(), strict=True)])

    def outputs(self) -> Tensor:
        """(candidates, inputs, outputs)."""
        weights = self.edit.apart(self.edit.offsets)
        return torch.cat([self._outputs(tail, weights) for tail in self.tails], 1)

    def loss(self, offsets: list[Tensor]) -> Tensor:
        """Per candidate."""
        each = [self._losses(offsets, number) for number in range(len(self.parts))]
        return torch.stack(each).sum(0).nan_to_num(torch.inf)

    def start(self) -> None:
        """Moves each candidate to the best of its starting points."""
        starts = self.edit.starts()
        best = torch.stack([self.loss(offsets) for offsets in starts]).argmin(0)
        each = torch.arange(len(best), device=best.device)
        self.edit.offsets = [torch.stack(slot)[best, each] for slot in zip(*starts, strict=True)]

    def fit(self, steps: int, rate: float) -> None:
        """Each step takes one batch, in turn."""

        def slopes(offsets: list[list[Tensor]], step: int) -> list[Tensor]:
            number, count = step % len(self.parts), len(self.edit.numbers)
            groups = [slice(None)] if self.stacked else [slice(row, row + 1) for row in range(count)]
            each = [gradient(self._losses(offsets[0], number, rows).sum(), offsets[0]) for rows in groups]
            return [torch.stack(slot).sum(0) for slot in zip(*each, strict=True)]

        descend([self.edit], slopes, steps, rate)
