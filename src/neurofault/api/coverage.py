"""`coverage`: neuron coverage. The criteria and the result, `Coverage`, are among the papers' measures."""

from collections.abc import Sequence

import numpy as np

from neurofault.api.run import DataLike, ModelLike, RunOptions, open_training_data, opened
from neurofault.core.errors import InputError
from neurofault.core.options import at_least, names_in
from neurofault.io.fitting.attach import beside
from neurofault.papers.measures.coverage import PROFILED, Coverage, Criterion, Profile, measure, stream
from neurofault.papers.measures.criteria import CRITERIA


def coverage(
    model: ModelLike,
    data: DataLike,
    *,
    criterion: str | Sequence[str] | None = None,
    profile: DataLike | None = None,
    threshold: float = 0.0,
    scaled: bool = False,
    sections: int = 100,
    top: int = 1,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
) -> Coverage:
    """Measure the neuron coverage of some data.

    Args:
        model: A torch module, a `Model`, or the name of a model's file.
        data: A `Data`, a pair `(x, y)`, a Dataset, a DataLoader, or the name of a file or folder.
        criterion: One or more of nc, kmnc, nbc, snac, tknc and tknp. The default is all that can be measured.
        profile: The training data, which kmnc, nbc and snac need. A path means its train split.
        threshold: For nc, the activation above which a neuron is covered.
        scaled: For nc, scale each layer to 0..1 first, as DeepXplore does.
        sections: For kmnc, the sections of each neuron's range.
        top: For tknc and tknp, how many of each layer's most active neurons count.
        seed: The random seed.
        device: Where to run, such as "cpu" or "cuda:1". The default is CUDA if there is a GPU.
        batch_size: The inputs per forward pass. The default depends on the model.

    Returns:
        The `values` by criterion. Two results are merged with `a | b`.

    Examples:
        >>> data = nf.load_data("demo/digits.npz", limit=300)
        >>> 0 < nf.coverage("demo/faulty.safetensors", data, criterion="nc").values["nc"] <= 1
        True
    """
    names = _criteria(criterion, has_profile=profile is not None)
    at_least("sections", sections, 1)
    at_least("top", top, 1)
    at_least("threshold", threshold, -1e30)
    with opened(model, data, RunOptions(seed, device, batch_size)) as run:
        train_data = open_training_data(profile, run.subject.network.model)
        train = None
        if train_data is not None:
            run.subject, train = beside(run.subject, train_data)
        settings = {"criterion": names, "profile": train.data.source.name if train else None, "threshold": threshold}
        subject = run.begin(settings | {"scaled": scaled, "sections": sections, "top": top})

        ranges = Profile.of(stream(train, np.arange(len(train)))) if train else None
        sizes = subject.network.anatomy.sizes
        criteria = [Criterion(name, sizes, ranges, threshold, scaled, sections, top) for name in names]
        return run.stamp(measure(subject, criteria))


def _criteria(given: str | Sequence[str] | None, has_profile: bool) -> list[str]:
    possible = [name for name in CRITERIA if has_profile or name not in PROFILED]
    if given is None:
        return possible
    names = names_in(given, CRITERIA, "criterion")
    for name in names:
        if name not in possible:
            raise InputError(
                f"{name} compares neurons with their range in training. Give the training data with --profile."
            )
    return names
