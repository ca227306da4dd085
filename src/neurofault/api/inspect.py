"""`inspect`: how a model and its data were understood."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from neurofault.api.plan import affordable_rows
from neurofault.api.run import DataLike, ModelLike, RunOptions, opened
from neurofault.core import Data, Guess, Model, Need, Network, revised
from neurofault.core.annotations import Classes, Saved
from neurofault.core.errors import InputError, counted, listing
from neurofault.core.result import Json, Result, Summary
from neurofault.io.fitting.configuration import REGRESSION, problem_type
from neurofault.io.fitting.fit import fit
from neurofault.io.fitting.layouts import channels_last
from neurofault.io.fitting.several import wanted
from neurofault.io.models.load import as_model
from neurofault.runtime.placement import device_for
from neurofault.runtime.pytorch import running
from neurofault.tasks.choice import TASKS, asked_for, task_named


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
            "format": self.format,
            "input_shape": self.input_shape,
            "output": self.output,
            "parameters": self.parameters,
            "layers": self.layers,
            "guesses": self.guesses,
            "unassigned": self.unassigned,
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
            lines.append(f"{sum(neurons.values()):,} neurons in {counted(len(self.layers), 'hidden layer')}.")
        if self.unassigned:
            lines.append(
                f"Weights that belong to no layer, and are never blamed: {len(self.unassigned)} "
                f"({listing(self.unassigned)})."
            )
        if self.guesses:
            lines.append("How the files were read, with the option that decides otherwise:")
        for guess in self.guesses:
            option = f" ({guess['option']})" if guess["option"] else ""
            lines.append(f"- {guess['sentence']}{option}")
        return Summary(lines, self.layers, "neurons", neurons)


def inspect(
    model: ModelLike,
    data: DataLike | None = None,
    *,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
) -> Inspection:
    """Show how a model and its data are read.

    Args:
        model: A torch module, a `Model`, or the name of a model's file.
        data: A `Data`, a pair `(x, y)`, a Dataset, a DataLoader, or the name of a file or folder. With it, the result
            also has the score and any doubts about scaling or labels.
        seed: The random seed.
        device: Where to run, such as "cpu" or "cuda:1". The default is CUDA if there is a GPU.
        batch_size: The inputs per forward pass. The default depends on the model.

    Returns:
        The model's format, layers and input shape, and what was assumed.

    Examples:
        >>> nf.inspect("demo/faulty.safetensors").parameters
        107786
    """
    if data is None:
        loaded = as_model(model)
        return replace(_without_data(loaded, device), settings={"model": loaded.source.name})
    with opened(model, data, RunOptions(seed, device, batch_size)) as run:
        sample = run.subject.sample(affordable_rows(run.subject))
        if len(sample) < len(run.subject):
            run.subject.notes.append(f"To save time with this model, only {len(sample):,} rows were used.")
            run.subject = sample
        subject = run.subject
        subject.notes.extend(subject.modality.hints(subject))
        return run.stamp(_of_network(subject.network, subject.data.guesses))


def _listed(guesses: Sequence[Guess]) -> tuple[Json, ...]:
    return tuple({"topic": guess.topic, "sentence": guess.sentence, "option": guess.option} for guess in guesses)


def _of_network(network: Network, guesses: Sequence[Guess] = ()) -> Inspection:
    source = network.model.source
    anatomy = network.anatomy
    return Inspection(
        format=source.format,
        metric=network.task.metric,
        input_shape=network.space.modality.input_shape(network),
        output=network.task.describe(anatomy),
        parameters=sum(tensor.numel() for tensor in network.parameters.values()),
        layers=tuple({"layer": layer.name, "kind": layer.kind, "neurons": layer.size} for layer in anatomy.layers),
        guesses=_listed((*network.model.guesses, *guesses)),
        unassigned=tuple(source.layer_names.get(name, name) for name in anatomy.unassigned),
    )


def _without_data(model: Model, device: str | None) -> Inspection:
    if problem_type(model) == REGRESSION and asked_for(model) is None:
        model = replace(model, tolerance=0)  # without targets, any will do
    data = _made_up_data(model)
    if data is None:
        return Inspection(
            format=model.source.format,
            input_shape=None,
            output="",
            parameters=sum(tensor.numel() for tensor in model.module.parameters()),
            layers=(),
            guesses=_listed(model.guesses),
        )
    if model.tokenizer is None:
        model = replace(model, columns=None, transformer=None)
    errors = []
    for candidate in (data, *_with_regions(data)):
        try:
            reading, _ = fit(model, candidate, device_for(model.module, device))
        except InputError as error:
            errors.append(error)
            continue
        with running(reading) as network:
            return _of_network(network)
    raise errors[0]


def _with_regions(data: Data) -> list[Data]:
    """If the rows are images: those as a detector and as a segmenter get them."""
    if len(data.x.shape) != 4:
        return []
    x = (255 * np.random.default_rng(0).random((2, *channels_last(np.asarray(data.x)[0]).shape))).astype(np.uint8)
    tasks = [name for name in reversed(TASKS) if Need.REGIONS in task_named(name).offers]
    return [revised(Data(x, data.y), annotations=Saved(task, Classes(()), data.y, False)) for task in tasks]


def _made_up_data(model: Model) -> Data | None:
    """Two rows that the model can take, or None if its file does not say what it takes."""
    if model.tokenizer is not None:
        return Data(["a short text", "another one"], [0, 1])
    shape = tuple(model.input_shape or (None,))
    if model.preprocessor.image_size and len(shape) == 3:
        shape = (shape[0], *model.preprocessor.image_size)
    if None in shape or len(wanted(model)[0]) > 1:
        return None
    low, high = model.bounds or (0, 1)
    x = np.random.default_rng(0).uniform(low, high, (2, *filter(None, shape)))
    return Data(x.astype(np.float32), [0, 1])
