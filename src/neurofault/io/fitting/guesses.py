"""Puts in words what an arrangement decided for the user, each with the option that decides otherwise."""

from collections.abc import Iterator

from neurofault.core import Data, Files, Guess, Layout, Model, Need, Space
from neurofault.core.errors import listing
from neurofault.io.fitting.arrangement import Arrangement


def arrangement_guesses(arrangement: Arrangement, data: Data) -> Iterator[Guess]:
    reading = arrangement.reading
    model = reading.model
    space = reading.space.main
    steps = arrangement.main_steps

    are_image_files = Need.PICTURES in space.modality.offers and isinstance(data.x, Files)
    if are_image_files and not model.preprocessor.resize:
        how = "squeezed" if getattr(data.x, "squeeze", False) else "cropped about the middle"
        sentence = f"Images of another size are resized and {how} to {space.shape[0]}x{space.shape[1]}."
        yield Guess("layout", sentence, "--size, --resize, --crop")
    if steps.transform:
        yield Guess("layout", f"The transformer makes {steps.layout.shape} values of each row.", "--transformer")
        return

    yield from _order_guesses(model, data, space, steps.layout)
    if model.mean is None and model.std is None:
        yield Guess("scale", "The inputs are not normalised with a mean or a standard deviation.", "--mean, --std")
    if reading.output is not None and model.output is None:
        yield Guess("output", f"The model's output {reading.output!r} is taken for its prediction.", "--output")


def _order_guesses(model: Model, data: Data, space: Space, layout: Layout) -> Iterator[Guess]:
    """The order of the axes, of the colours and of the columns."""
    if layout.shape != space.shape:
        how = "with the channels moved" if layout.move else "in the same order"
        sentence = f"The model gets inputs of shape {space.shape} as {layout.shape}, {how}."
        yield Guess("layout", sentence, "--input-shape")
    has_colours = space.modality.colour_axis(space) is not None
    if has_colours and model.channels == "rgb" and not model.preprocessor.resize:
        yield Guess(
            "layout",
            "The model gets the colour channels in the data's own order, which is RGB for image files.",
            "--channels",
        )
    if data.columns is not None and model.columns is None:
        names = listing(data.columns.names.tolist(), 100)
        yield Guess("layout", f"The model gets these columns, in this order: {names}.", "--columns")
