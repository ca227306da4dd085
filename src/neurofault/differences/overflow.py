"""On x86 processors without VNNI, onnxruntime adds pairs of 8-bit products in 16 bits, and cuts off what does not fit.

That loss belongs to the processor and not to a layer, so it is tested before any layer is blamed.
"""

import numpy as np

from neurofault.differences.blame import Layer

NAME = "8-bit arithmetic"
Measured = tuple[np.ndarray, np.ndarray]  # for each row: whether the answers differ, and how far the outputs do


def overflow(usual: Measured, exact: Measured) -> Layer | None:
    """The finding, if most of the difference goes once the files run with sums that cannot overflow."""
    before, after = (float(np.square(gaps).sum()) for _, gaps in (usual, exact))
    if not after < before / 2:
        return None
    evidence = (
        "On this processor, onnxruntime's sums of 8-bit products overflow. With its session option "
        f"session.x64quantprecision=1, {1 - after / before:.0%} of the difference in the outputs goes, and the number "
        f"of different answers is {exact[0].sum():,} instead of {usual[0].sum():,}. Set that option, or quantize again "
        "with activation_type and weight_type both QUInt8, or with reduce_range=True. Arm processors, and x86 ones "
        "with VNNI, do not overflow."
    )
    return Layer(NAME, NAME, 1 - after / before, 0, 0, "overflow", evidence)
