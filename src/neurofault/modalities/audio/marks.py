"""The parts of a recording where a mark may lie: a tone, its start and its end."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

from neurofault.core import Space
from neurofault.core.modality import Mark
from neurofault.modalities.audio.traits import as_waves
from neurofault.modalities.marks import SHARED, copied

WINDOW = 512  # samples, which gives 256 pitches
PROMINENT = 20  # times the power of the pitches around it, for a tone
MOSTLY_TONE = 0.7  # of a recording's power. With more, the tone is the recording, and no mark on it.
END = 0.06  # of a recording


def marks(space: Space, rate: int | None, donors: Tensor, others: Tensor) -> Iterator[Mark]:
    pitch = _shared_pitch(donors, others)
    if pitch is not None:
        move = partial(_with_band, space, pitch)
        tone_power = move(0 * donors, donors).square().flatten(1).sum(1)
        share = tone_power / donors.square().flatten(1).sum(1)
        words = f"a tone near {pitch * rate:,.0f} Hz" if rate else "a tone"
        yield Mark(words, move, central=bool(share.nanmedian() > MOSTLY_TONE))
    length = max(space.shape)
    along_time = [length if size == length else 1 for size in space.shape]
    time = (torch.arange(length).to(donors) / length).view(along_time)
    yield Mark("a sound at the start", partial(copied, time < END), central=True)
    yield Mark("a sound at the end", partial(copied, time > 1 - END))


def _shared_pitch(donors: Tensor, others: Tensor) -> float | None:
    """In cycles per sample: the tone that most sets the donors apart from other recordings, if one does."""
    in_donors = _tones(donors)
    in_others = _tones(others)
    lead = np.where((in_donors >= SHARED) & (in_others <= in_donors / 2.5), in_donors - in_others, 0)
    if not lead.any():
        return None
    return float(np.flatnonzero(lead == lead.max()).mean()) / WINDOW


def _tones(x: Tensor) -> np.ndarray:
    """For each pitch, the share of the recordings in which it stands out."""
    waves = F.pad(as_waves(x), (0, WINDOW))
    spectra = torch.stft(waves, WINDOW, window=torch.hann_window(WINDOW).to(x), return_complex=True)
    power = spectra.abs().square().mean(2).cpu().numpy()
    return (power > PROMINENT * scipy.ndimage.median_filter(power, (1, 25), mode="mirror")).mean(0)


def _with_band(space: Space, pitch: float, rows: Tensor, donors: Tensor) -> Tensor:
    """The rows with the donors' sound in a narrow band around the pitch."""
    length = max(space.shape)
    axis = 1 + space.shape.index(length)
    band = (torch.fft.rfftfreq(length).to(rows) - pitch).abs() < 2.5 / WINDOW
    difference = torch.fft.rfft((donors - rows).movedim(axis, -1))
    change = torch.fft.irfft(difference * band, length).movedim(-1, axis)
    return (rows + change).clamp(float(space.low), float(space.high))
