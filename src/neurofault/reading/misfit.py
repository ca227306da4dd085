"""Says why a model accepts no arrangement of the data."""

import re
import shlex

from neurofault.base.errors import InputError, brief, listing
from neurofault.core import Columns, Data, Model, Space

IDENTIFIER = re.compile(r"(?i)(.*[ _])?(id|idx|index|row|no|number|unnamed.*)")


def _about_shapes(error: Exception) -> bool:
    usual = isinstance(error, RuntimeError | ValueError | AssertionError | IndexError)
    return usual and bool(re.search(r"(?i)shape|size|dimension|channel|\dD|features|unpack|^$", str(error)))


def unencoded(columns: Columns) -> InputError:
    """For a table with categories or missing values, and a model that takes neither."""
    found = columns.complaint or f"The data has {listing(list(columns.categories)) or 'missing values'} as inputs."
    return InputError(
        f"{found} If a scikit-learn transformer encodes categories and fills missing values for the model, give it "
        "with --transformer."
    )


def refusal(model: Model, data: Data, space: Space, errors: list[Exception]) -> InputError:
    """`errors` are what the model raised for each arrangement that was tried, the likeliest first."""
    if own := [error for error in errors if isinstance(error, InputError)]:
        return own[0]
    first = next((tuple(tensor.shape) for tensor in model.module.parameters() if tensor.ndim > 1), None)
    wanted = None if model.input_shape is None else tuple(model.input_shape)
    width = wanted[-1] if wanted and len(wanted) == 1 else first[1] if first and len(first) == 2 else None
    if model.transformer is not None:
        said = f"refuses it ({brief(errors[0])})" if errors else f"takes {wanted}"
        return InputError(f"The transformer runs, but the model {said}. Give the transformer that it was trained with.")
    if (columns := data.origin.columns) and width and not data.origin.inputs and width != len(columns.names):
        counts = (
            f"The data has {len(columns.names)} columns of inputs ({listing(columns.names.tolist(), 12)}), and "
            f"the model takes {width}."
        )
        if width > len(columns.names):
            return InputError(f"{counts} Add the missing columns, encoded as they were in training.")
        if columns.names.tolist() == list(map(str, range(len(columns.names)))):  # an array, which --drop is not for
            return InputError(f"{counts} Save the data without the others.")
        counting = columns.whole & (columns.high - columns.low + 1 == data.x.shape[0])
        likely = [
            name
            for name, counts_up in zip(columns.names, counting, strict=True)
            if counts_up or IDENTIFIER.fullmatch(name)
        ]
        example = f", as in --drop {shlex.quote(','.join(likely))}" if likely else ""
        return InputError(f"{counts} Leave out the others with --drop{example}.")
    found = f"The data's inputs have shape {space.shape}, but the model "
    resize = " For images, --size resizes them." if space.kind == "image" else ""
    resize = " For audio, --seconds and --sample-rate set their length." if space.kind == "audio" else resize
    if not errors:
        return InputError(f"{found}takes {wanted}. Give data of the shape that it was trained on.{resize}")
    # An arrangement that the first layers accept reaches a bug further on, which torch seldom raises as these types.
    bugs = (
        one for one in errors if isinstance(one, AttributeError | NameError | KeyError | TypeError | ArithmeticError)
    )
    error = next(bugs, errors[0])
    said = f"{type(error).__name__}: {brief(error)}"
    if isinstance(error, TypeError) and re.search(r"forward\(\).*argument", said):
        return InputError(f"The model cannot be called with one tensor ({said}). Wrap it in a module that can.")
    if not _about_shapes(error):
        return InputError(
            f"The model failed on the data's inputs of shape {space.shape}, with {said}. Correct its code."
        )
    weights = f"; its first weights have shape {first}" if first else ""
    return InputError(
        f"{found}accepts no arrangement of them{weights} ({said}). Give data of the shape that it was "
        f"trained on.{resize}"
    )
