"""How long each reference architecture is trained. Free of torch."""

from dataclasses import dataclass

FITS = ("well", "under", "over")


@dataclass(frozen=True)
class Recipe:
    """Epochs and batch size for each of the `FITS`, and the least and greatest side of a polluting patch."""

    well: tuple[int, int]
    under: tuple[int, int]
    over: tuple[int, int]
    patch: tuple[int, int] = (1, 6)


# From DeepSensor's Table 2 and section 6.4, which give LeNet-5, VGG16 and Deep Speaker; the others follow their kin.
# The papers state no schedule for a well-trained network: images get that of the polluted ones.
_DIGITS = Recipe(well=(10, 32), under=(1, 512), over=(30, 32))
_PHOTOS = Recipe(well=(80, 64), under=(5, 64), over=(120, 64), patch=(3, 8))
_SPEECH = Recipe(well=(20, 20), under=(5, 20), over=(80, 20))
RECIPES = {
    **dict.fromkeys(("mnist_1", "mnist_2", "mnist_3", "lenet1", "lenet4", "lenet5"), _DIGITS),
    **dict.fromkeys(("cifar_1", "cifar_2", "cifar_3", "resnet20", "vgg16"), _PHOTOS),
    **dict.fromkeys(("resnet34", "deepspeaker"), _SPEECH),
}
