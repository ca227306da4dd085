"""The demo: a LeNet-5 with two different faults, each named and cured."""

from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch

from neurofault.api.check import Check, check
from neurofault.api.repair import Repair, repair
from neurofault.api.run import File, RunOptions
from neurofault.architectures.catalogue import Blueprint
from neurofault.core import Arrays, Data, Model, sourced, turns, with_weights
from neurofault.core.files import staged, starting, vacant
from neurofault.core.result import Json
from neurofault.diagnosis.catalogue import CAUSES
from neurofault.diagnosis.planted import plant
from neurofault.diagnosis.repairs.training import train
from neurofault.io.data.npz import holding, read_npz, write_npz
from neurofault.io.fitting.attach import attach
from neurofault.io.models.load import save_model
from neurofault.io.models.pytorch import self_describing
from neurofault.report.runs import folder

TRAINING = 3000  # of the 5,000 digits; the others are for the check
RARE = 8  # the digit that training hardly sees
KEPT = 6  # how many of that digit are left
FAULTY = "faulty.safetensors"
REPAIRED = "repaired.safetensors"
DIGITS = "digits.npz"


def demo(
    *,
    out: File | None = None,
    force: bool = False,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
) -> Check:
    """Train a small network with two faults, and then find and fix both. This needs no network.

    Args:
        out: A folder for the report, the faulty model, the repaired one, and the digits to try them on.
        force: Replace an earlier output of the same name.
        seed: The random seed.
        device: Where to run, such as "cpu" or "cuda:1". The default is CUDA if there is a GPU.
        batch_size: The inputs per forward pass. The default depends on the model.

    Returns:
        The check of the faulty model.

    Examples:
        >>> result = nf.demo(out="demo")
        >>> [finding.cause for finding in result.findings]
        ['neuron', 'class-bias']
    """
    options = RunOptions(seed, device, batch_size)
    digits = read_npz(Path(str(files("neurofault.api") / DIGITS)))
    unseen = {key: values[TRAINING:] for key, values in digits.items()}
    if out is not None:
        _make_room(Path(out), force, unseen)

    train_data = _with_few_eights(digits)
    model = _trained(train_data, options)
    data = Data(unseen["x"], unseen["y"])
    with attach(model, data, device=device) as subject:
        healthy_accuracy = subject.evaluation.accuracy
        fault = plant(subject, "amplified", np.random.default_rng(seed), least=0.05)
    name = "" if out is None else str(Path(out, FAULTY))
    faulty = replace(fault.model, source=replace(model.source, name=name))
    if out is not None:
        data = sourced(data, name=str(Path(out, DIGITS)))

    result = check(faulty, data, seeds=100, seed=seed, device=device, batch_size=batch_size)
    repairs = _repairs(faulty, data, result, options)
    layer, index = fault.neurons[0]
    story = (
        f"A LeNet-5 was trained on {len(train_data):,} digits, of which only {KEPT} were eights. Then the weights "
        f"of its neuron {layer}[{index}] were amplified. The check was told of neither fault."
    )
    result = replace(
        result,
        verdict=(f"{story} {result.verdict[0]}", *result.verdict[1:], *(done.verdict for done in repairs)),
        repair=repairs[-1] if repairs else None,
        _planted={"layer": layer, "index": index, "accuracy": healthy_accuracy, "class": RARE},
    )
    if out is not None:
        _save(Path(out), force, result, faulty, unseen)
    return result


def _with_few_eights(digits: Arrays) -> Data:
    x = digits["x"][:TRAINING]
    y = digits["y"][:TRAINING]
    kept = (y != RARE) | (turns(y) < KEPT)
    return Data(x[kept], y[kept])


def _trained(data: Data, options: RunOptions) -> Model:
    blueprint = Blueprint("lenet5", (1, 28, 28), tuple("0123456789"))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(options.seed)
        model = self_describing(blueprint.build(), blueprint)
    with attach(model, data, seed=options.seed, device=options.device) as subject:
        weights = train(
            subject.network, len(data), lambda rows, *_: subject.tensors(rows), epochs=5, rate=0.1, seed=options.seed
        )
    return with_weights(model, weights)


def _repairs(model: Model, data: Data, result: Check, options: RunOptions) -> list[Repair]:
    """Runs the repair of each finding on the result of the one before, and returns those that helped."""
    shared: Json = {"seed": options.seed, "device": options.device, "batch_size": options.batch_size}
    repairs = []
    for finding in result.findings:
        method = CAUSES[finding.cause].repair
        if method is None:
            continue
        known: Json = {"ranking": [(finding.details["layer"], finding.details["index"])]} if method == "neurons" else {}
        done = repair(model, data, method=method, **known, **shared)
        if done.model is not None:
            model = done.model
            repairs.append(done)
    return repairs


def _save(out: Path, force: bool, result: Check, faulty: Model, digits: Arrays) -> None:
    _make_room(out, force, digits)
    result.save(out, force=force)
    save_model(faulty, out / FAULTY, force)
    with staged(out / DIGITS) as scratch:
        write_npz(scratch, digits)
    if result.repair:
        result.repair.save(out / REPAIRED, force=force)


def _make_room(out: Path, force: bool, digits: Arrays) -> None:
    """Refuses a folder in which the demo would replace a file that it did not write."""

    def has_our_digits(file: Path) -> bool:
        return holding("x")(file) and np.array_equal(read_npz(file, ["x"])["x"], digits["x"])

    folder.replaceable(out, force)
    for name in (FAULTY, REPAIRED):
        vacant(out / name, force, ours=starting(rb'.{8}\{"__metadata__":\{"neurofault":.*lenet5'))
    vacant(out / DIGITS, force, ours=has_our_digits)
