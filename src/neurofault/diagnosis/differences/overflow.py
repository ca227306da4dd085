"""On x86 processors without VNNI, onnxruntime adds pairs of 8-bit products in 16 bits, and cuts off what does not fit.

That loss belongs to the processor and not to a layer, so it is tested before any layer is blamed.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from neurofault.core import Model, Subject
from neurofault.core.errors import brief
from neurofault.diagnosis.differences.answers import AnswerGaps
from neurofault.diagnosis.differences.splicing import LayerShare
from neurofault.diagnosis.differences.versions import Version
from neurofault.io.models.onnx.runtime import Session

NAME = "8-bit arithmetic"

Attach = Callable[[Model], Subject]  # joins a further model with the data of the comparison


def without_overflow(version: Version, attach: Attach, notes: list[str]) -> Version:
    """The version with 8-bit sums that cannot overflow. Only a quantized ONNX file has any that can.

    If the file cannot be run that way, the version stays as it is, and a note that says so is added to `notes`.
    """
    model = version.subject.network.model
    session = model.module
    if not isinstance(session, Session) or not version.quantized:
        return version
    try:
        exact_session = Session(session.content, session.why, exact=True)
    except Exception as error:  # onnxruntime raises many types of its own.
        notes.append(f"Whether the 8-bit sums of {version.name} overflow was not tested: {brief(error)}")
        return version
    subject = attach(replace(model, module=exact_session))
    return replace(version, subject=subject)


def blame_overflow(usual: AnswerGaps, exact: AnswerGaps) -> LayerShare | None:
    """The finding, if most of the difference goes once the files run with sums that cannot overflow."""
    before = float(np.square(usual.gaps).sum())
    after = float(np.square(exact.gaps).sum())
    if not after < before / 2:
        return None
    share = 1 - after / before
    evidence = (
        "On this processor, onnxruntime's sums of 8-bit products overflow. Arm processors, and x86 ones with VNNI, do "
        "not overflow."
    )
    fix = (
        f"Set the session option session.x64quantprecision=1. With it, {share:.0%} of the difference goes, and the "
        f"number of different answers is {exact.differ.sum():,} instead of {usual.differ.sum():,}. Or quantize again "
        "with activation_type and weight_type both QUInt8, or with reduce_range=True."
    )
    return LayerShare(NAME, NAME, share, error=0, drift=0, cause="overflow", evidence=evidence, fix=fix)
