"""`inspect`: how a model and its data were understood."""

from dataclasses import dataclass

import numpy as np

from neurofault.backends.pytorch import running
from neurofault.base.result import Json, Result, Summary
from neurofault.core import Classification, Data, Model, Network, Subject, pick_device
from neurofault.reading.fitting import fit


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Inspection(Result):
    """`layers` has each hidden layer's name, kind and number of neurons. Without data, `accuracy` is NaN."""

    format: str
    input_shape: tuple[int, ...] | None
    output: str
    parameters: int
    layers: tuple[Json, ...]

    def _fields(self) -> Json:
        return {name: getattr(self, name) for name in ("format", "input_shape", "output", "parameters", "layers")}

    def summary(self) -> Summary:
        lines = [f"Format: {self.format}, with {self.parameters:,} parameters."]
        neurons = {layer["layer"]: layer["neurons"] for layer in self.layers}
        if self.input_shape is None:
            lines.append(
                "The file does not say what shape its inputs have. Give DATA or --input-shape to see the rest."
            )
        else:
            lines.append(f"Input: {self.input_shape}. Output: {self.output}.")
            lines.append(f"{sum(neurons.values()):,} neurons in {len(self.layers)} hidden layers.")
        return Summary(lines, self.layers, "neurons", neurons)


def of_network(network: Network) -> Inspection:
    task, closing = network.task, "+".join(sorted(name for name, _ in network.anatomy.squashes))
    output = f"regression of {task.width} values"
    if isinstance(task, Classification):
        form = f"ending in {closing}" if closing else "as probabilities" if task.probabilities else "as logits"
        output = f"{task.count} classes{' from one output' * (task.width == 1)}, {form}"
    return Inspection(
        format=network.model.origin.format,
        input_shape=network.preprocess.layout.shape,
        output=output,
        parameters=sum(tensor.numel() for tensor in network.parameters.values()),
        layers=tuple({"layer": one.name, "kind": one.kind, "neurons": one.size} for one in network.anatomy.layers),
    )


def hints(subject: Subject) -> list[str]:
    """Mistakes that leave a model poor but above chance: columns in another order, and photos not normalised."""
    model, space, columns = subject.network.model, subject.network.space, subject.data.origin.columns
    if columns is not None:
        return [f"The model gets these columns, in this order: {', '.join(columns.names)}."]
    unscaled = space.colour and model.mean is None and model.std is None and model.bounds is None
    if not unscaled or subject.evaluation.accuracy > 0.8 or subject.doubts() != subject.notes:
        return []
    return ["The model gets pixels from 0 to 1. If it was trained on others, give --mean and --std, or --bounds."]


def without_data(model: Model, device: str | None) -> Inspection:
    shape = tuple(model.input_shape or (None,))
    if model.origin.image_size and len(shape) == 3:
        shape = (shape[0], *model.origin.image_size)
    parameters = sum(tensor.numel() for tensor in model.module.parameters())
    if None in shape:
        return Inspection(format=model.origin.format, input_shape=None, output="", parameters=parameters, layers=())
    low, high = model.bounds or (0, 1)
    x = np.random.default_rng(0).uniform(low, high, (2, *filter(None, shape))).astype(np.float32)
    with running(fit(model, Data(x, [0, 1]), pick_device(device))[0]) as network:
        return of_network(network)
