"""A possible bug of the training, as the file of its cause describes it."""

from dataclasses import KW_ONLY, dataclass
from enum import IntEnum, auto

from neurofault.diagnosis.training.change import Change


class Evidence(IntEnum):
    """What speaks for a suspect before its change is tried. Stronger evidence outranks a larger gain."""

    SEEN = auto()  # it is a mistake in any training, such as a softmax in front of cross-entropy
    SIGN = auto()  # something has a size that seldom works, such as inputs in the millions
    HINT = auto()  # only the gain can tell, but the change is worth trying first
    NONE = auto()  # only the gain can tell

    @property
    def is_seen(self) -> bool:
        return self is Evidence.SEEN

    @property
    def is_direct(self) -> bool:
        return self <= Evidence.SIGN


@dataclass(frozen=True, eq=False)
class Suspect:
    cause: str
    evidence: Evidence
    change: Change | None  # None if it cannot be changed from outside
    summary: str  # what is wrong
    treated: str  # opens the sentence on its effect, as in "Given logits"
    advice: str  # the same change, as the user would make it
    _: KW_ONLY
    seen: str = ""  # sentences on what was seen
    locations: tuple[str, ...] = ()  # the first is the one to edit
    alternatives: tuple[str, ...] = ()  # other names for the same contradiction
    is_harmful: bool = False  # its harm shows without any training
    in_model: bool = False  # it shows in the saved model itself, whatever code made that
    is_limit: bool = False  # it only limits what can be learned, which does no harm in an easy task
    joins_others: bool = False  # it is among those that are tried all at once, when none helps alone

    @property
    def location(self) -> str:
        return next(filter(None, self.locations), "")

    @property
    def located_summary(self) -> str:
        locations = list(dict.fromkeys(filter(None, self.locations)))
        return f"{self.summary} ({' and '.join(locations)})" if locations else self.summary
