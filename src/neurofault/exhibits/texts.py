"""Texts, cut to a length that a page can show."""

LONGEST, LEAD = 400, 80  # characters: of a text, and before its first change
BETWEEN = "  \N{DOUBLE VERTICAL LINE}  "  # the two texts of a pair


def shortened(text: str) -> str:
    return text if len(text) <= LONGEST else f"{text[:LONGEST].rpartition(' ')[0] or text[:LONGEST]} …"


def _alike(first: str, second: str) -> int:
    """How many characters the two share at their start."""
    return next(
        (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), min(len(first), len(second))
    )


def excerpts(seed: str, failure: str) -> tuple[str, str]:
    """Both, from a little before the first change to a little after the last."""
    if len(seed) <= LONGEST:
        return seed, failure
    start = seed.rfind(" ", 0, max(_alike(seed, failure) - LEAD, 0)) + 1
    after = max(_alike(seed[::-1], failure[::-1]) - LEAD, 0)
    first, second = (
        "… " * bool(start) + text[start : len(text) - after] + " …" * bool(after) for text in (seed, failure)
    )
    return first, second
