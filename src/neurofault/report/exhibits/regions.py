"""Images with their boxes or masks drawn on them, the labels beside the model's answer. Each is kept as a JPEG file."""

import numpy as np
from PIL import Image

from neurofault.core import Subject
from neurofault.core.region_task import RegionTask
from neurofault.report.media import as_jpeg

SIDE = 360  # pixels along the longer side of a canvas
LEAST_SIDE = 120
MOST = 100  # pictures of the usual size, in the report's lists
GAP = 6  # pixels between the two


def pictures(
    subject: Subject, stored: np.ndarray, y: np.ndarray, answers: np.ndarray, with_labels: bool, share: float = 1
) -> np.ndarray:
    """With a `share` under 1, each takes that much of the usual room."""
    task = subject.task
    assert isinstance(task, RegionTask)
    files = []
    for canvas, frame, targets, answer in zip(stored, task.frames(y), y, answers, strict=True):
        scale = max(SIDE * share**0.5, LEAST_SIDE) / frame[2:].max()
        size = np.rint(np.array(canvas.shape[1::-1]) * scale).astype(int).tolist()
        photo = Image.fromarray(canvas.squeeze(2) if canvas.shape[2] == 1 else canvas).convert("RGB").resize(size)
        panels = [task.draw_labels(photo.copy(), targets, scale)] if with_labels else []
        panels.append(task.draw_answer(photo, answer, targets, scale))
        box = tuple(np.rint(np.r_[frame[:2], frame[:2] + frame[2:]] * scale).tolist())
        files.append(as_jpeg(_side_by_side([panel.crop(box) for panel in panels])))
    return np.array(files)


def _side_by_side(panels: list[Image.Image]) -> Image.Image:
    width, height = panels[0].size
    joined = Image.new("RGB", (len(panels) * (width + GAP) - GAP, height), "white")
    for place, panel in enumerate(panels):
        joined.paste(panel, (place * (width + GAP), 0))
    return joined
