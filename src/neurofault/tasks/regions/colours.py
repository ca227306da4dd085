"""The colours and the labels with which boxes and masks are drawn."""

import colorsys

from PIL import ImageDraw, ImageFont

Colour = tuple[int, int, int]
GOLDEN = 0.618034  # its multiples spread evenly around the circle of hues
FONT_SIZE = 11


def colour_of(number: int) -> Colour:
    red, green, blue = (round(255 * share) for share in colorsys.hsv_to_rgb(number * GOLDEN % 1, 0.75, 1))
    return red, green, blue


def tag(pen: ImageDraw.ImageDraw, place: tuple[float, float], text: str, colour: Colour) -> None:
    """Writes the text in black, on a patch of the colour. The font has only Latin letters, so others become "?"."""
    text = text.encode("latin-1", "replace").decode("latin-1").replace("\n", " ")
    font = ImageFont.load_default(FONT_SIZE)
    left, top, right, bottom = pen.textbbox((place[0] + 2, place[1]), text, font)
    pen.rectangle((left - 2, min(top, place[1]), right + 2, bottom + 1), colour)
    pen.text((place[0] + 2, place[1]), text, "black", font)
