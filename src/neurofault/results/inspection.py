"""`inspect`: how a model and its data were understood."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from neurofault.backends.pytorch import running
from neurofault.base.errors import listing
from neurofault.base.result import Json, Result, Summary
from neurofault.core import Classification, Data, Guess, Model, MultiLabel, Network, Subject, pick_device
from neurofault.reading.fitting import fit
from neurofault.reading.several import wanted


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Inspection(Result):
    """`layers` has each hidden layer's name, kind and number of neurons. Without data, `accuracy` is NaN.

    `guesses` has each decision that the files left open, with its `topic`, a `sentence` and the `option` that decides
    otherwise. `unassigned` names the weights that belong to no layer.
    """

    format: str
    input_shape: tuple[int, ...] | None
    output: str
    parameters: int
    layers: tuple[Json, ...]
    guesses: tuple[Json, ...] = ()
    unassigned: tuple[str, ...] = ()

    def _fields(self) -> Json:
        return {
            name: getattr(self, name)
            for name in ("format", "input_shape", "output", "parameters", "layers", "guesses", "unassigned")
        }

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
        if self.unassigned:
            lines.append(
                f"Weights that belong to no layer, and are never blamed: {len(self.unassigned)} "
                f"({listing(self.unassigned)})."
            )
        lines += ["How the files were read, with the option that decides otherwise:"] * bool(self.guesses)
        lines += [f"- {one['sentence']}" + f" ({one['option']})" * bool(one["option"]) for one in self.guesses]
        return Summary(lines, self.layers, "neurons", neurons)


def _listed(guesses: Sequence[Guess]) -> tuple[Json, ...]:
    return tuple({"topic": one.topic, "sentence": one.sentence, "option": one.option} for one in guesses)


def of_network(network: Network, guesses: Sequence[Guess] = ()) -> Inspection:
    task, closing = network.task, "+".join(sorted(name for name, _ in network.anatomy.squashes))
    output = f"regression of {task.width} values"
    if isinstance(task, Classification):
        form = f"ending in {closing}" if closing else "as probabilities" if task.probabilities else "as logits"
        output = f"{task.count} classes{' from one output' * (task.width == 1)}, {form}"
    elif isinstance(task, MultiLabel):
        output = f"{task.width} labels, each given or not"
    return Inspection(
        format=network.model.origin.format,
        input_shape=network.space.shape[1:]
        if network.space.kind == "text"
        else network.space.main.shape
        if network.preprocess.feed
        else network.preprocess.layout.shape,
        output=output,
        parameters=sum(tensor.numel() for tensor in network.parameters.values()),
        layers=tuple({"layer": one.name, "kind": one.kind, "neurons": one.size} for one in network.anatomy.layers),
        guesses=_listed((*network.model.origin.guesses, *guesses)),
        unassigned=tuple(network.model.origin.layer_names.get(name, name) for name in network.anatomy.unassigned),
    )


def hints(subject: Subject) -> list[str]:
    """For the commonest mistake that leaves a model poor but above chance: photos that are not normalised."""
    model = subject.network.model
    unscaled = subject.network.space.colour and model.mean is None and model.std is None and model.bounds is None
    if not unscaled or subject.evaluation.accuracy > 0.8 or subject.near_chance:
        return []
    return ["The model gets pixels from 0 to 1. If it was trained on others, give --mean and --std, or --bounds."]


def without_data(model: Model, device: str | None) -> Inspection:
    shape = tuple(model.input_shape or (None,))
    if model.origin.image_size and len(shape) == 3:
        shape = (shape[0], *model.origin.image_size)
    parameters = sum(tensor.numel() for tensor in model.module.parameters())
    if model.tokenizer is not None:
        with running(fit(model, Data(["a short text", "another one"], [0, 1]), pick_device(device))[0]) as network:
            return of_network(network)
    if None in shape or len(wanted(model)[0]) > 1:
        return Inspection(
            format=model.origin.format,
            input_shape=None,
            output="",
            parameters=parameters,
            layers=(),
            guesses=_listed(model.origin.guesses),
        )
    low, high = model.bounds or (0, 1)
    x = np.random.default_rng(0).uniform(low, high, (2, *filter(None, shape))).astype(np.float32)
    with running(
        fit(replace(model, columns=None, transformer=None), Data(x, [0, 1]), pick_device(device))[0]
    ) as network:
        return of_network(network)
