"""What a program can rely on, as plain data. `python tests/release/surface.py > COMMIT.json` pins a release."""

import contextlib
import dataclasses
import functools
import inspect
import io
import json
import tempfile
from importlib.resources import files

import numpy as np
import safetensors.torch

import neurofault as nf
from neurofault.cli.main import main
from neurofault.cli.parser import build


def parameters(function):
    """By name: the place among the positional ones (None for a keyword), and the default (None if it is required)."""
    listed = enumerate(inspect.signature(function).parameters.values())
    return {
        one.name: {
            "place": place if one.kind is one.POSITIONAL_OR_KEYWORD else None,
            "default": None if one.default is one.empty else repr(one.default),
        }
        for place, one in listed
        if not one.name.startswith("_")
    }


def signatures():
    """Of the functions, of the classes that users call, and of every class's methods."""
    found = {}
    for name in nf.__all__:
        thing = getattr(nf, name)
        if inspect.isfunction(thing) or name in ("Model", "Data", "LogMel", "Neuron"):
            found[name] = parameters(thing)
        for member, method in inspect.getmembers(thing, inspect.isfunction):
            if not member.startswith("_") and method.__module__.startswith("neurofault"):
                found[f"{name}.{member}"] = parameters(method)
    return found


def attributes():
    found = {"Data": sorted(name for name in dir(nf.Data([[0]], [0])) if not name.startswith("_"))}
    for name in filter(lambda name: dataclasses.is_dataclass(getattr(nf, name)), nf.__all__):
        kind = getattr(nf, name)
        members = {*dir(kind), *(field.name for field in dataclasses.fields(kind))}
        found[name] = sorted(member for member in members if not member.startswith("_"))
    return found


def flags():
    """By command and flag: how many values it takes."""
    commands = build()._subparsers._group_actions[0].choices
    return {
        name: {flag: action.nargs for flag, action in parser._option_string_actions.items()}
        for name, parser in commands.items()
    }


SMALL = "--seeds 2 --distance 0.3"
COMMANDS = [
    "train lenet1 train.npz --epochs 2 --out m.safetensors",
    "train lenet1 train.npz --epochs 1 --out other.safetensors",
    "inspect m.safetensors",
    "inspect m.safetensors d.npz",
    f"check m.safetensors d.npz {SMALL} --out run",
    "check m.safetensors d.npz --baseline run --min-accuracy 0.1 --max-broken 1 --repair",
    "replay m.safetensors run",
    "report run",
    *(f"localize m.safetensors d.npz --method {name}" for name in ("tarantula", "ochiai", "dstar", "random")),
    "localize m.safetensors d.npz --method refit --effort 0.1",
    "localize m.safetensors d.npz --method shapley --seeds 2",
    *(
        f"generate m.safetensors d.npz {SMALL} --queries 30 --method {name}"
        for name in ("rivals", "deepfault", "deepsensor", "deepxplore", "dlfuzz", "deephunter", "noise")
    ),
    "repair m.safetensors d.npz --method neurons",
    "repair m.safetensors d.npz --method finetune --epochs 1",
    "repair m.safetensors d.npz --method harden --epochs 1 --limit 30",
    "repair m.safetensors d.npz --method retrain --epochs 1 --limit 30 --generator pgd",
    "robustness m.safetensors d.npz --metric fgsm,deepfool,clever,everyday --seeds 2 --against m.safetensors",
    "coverage m.safetensors d.npz --profile train.npz",
    f"compare m.safetensors d.npz {SMALL} --methods rivals --queries 30 --repeats 1 --overlap",
    "check m.safetensors d.npz --baseline run --max-drop 0.1 --max-class-drop 0.5 --group site --fail-on class-order",
    "diagnose m.safetensors d.npz --invert --cause preprocessing",
    "diff m.safetensors d.npz --against other.safetensors --seeds 2 --max-disagree 0.5",
]


def paths(value, path=""):
    """Every key's path, as in `localize.neurons[].layer`."""
    if isinstance(value, dict) and not path.endswith(".not_tested"):  # its keys are causes, which vary with the run
        return {inner for key, item in value.items() for inner in {f"{path}.{key}", *paths(item, f"{path}.{key}")}}
    return {inner for item in value for inner in paths(item, f"{path}[]")} if isinstance(value, list) else set()


@functools.cache
def with_one_layer_changed(source, target):
    """So that `diff` has a layer to blame, which two separate trainings have only by luck."""
    with safetensors.safe_open(source, "pt") as file:
        metadata = file.metadata()
    tensors = safetensors.torch.load_file(source)
    tensors["conv2.weight"] = tensors["conv2.weight"].flip(2)
    safetensors.torch.save_file(tensors, target, metadata)


def json_keys(quick_check=()):
    found = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        with np.load(files("neurofault.api") / "digits.npz") as digits:
            x = digits["x"][:, 3:26:2, 3:26:2]
            np.savez("train.npz", x=x[2000:], y=digits["y"][2000:])
            np.savez("d.npz", x=x[:200], y=digits["y"][:200], site=np.arange(200) % 2)
        for command in COMMANDS:
            if command.startswith("diff"):
                with_one_layer_changed("m.safetensors", "other.safetensors")
            with contextlib.redirect_stdout(io.StringIO()) as out:
                extra = quick_check if command.startswith("check") else ()
                assert main([*command.split(), *extra, "--json"]) in (0, 1), command
            found[command] = " ".join(sorted(path[1:] for path in paths(json.loads(out.getvalue()))))
    return found


if __name__ == "__main__":
    parts = {"signatures": signatures(), "attributes": attributes(), "flags": flags(), "json": json_keys()}
    lines = (",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in part.items()) for part in parts.values())
    print("{\n" + ",\n".join(f' "{name}": {{\n{text}\n }}' for name, text in zip(parts, lines, strict=True)) + "\n}")
