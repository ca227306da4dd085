"""A command that we suggest to the user. It stays data until it is printed, for the shell or for Python."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

import numpy as np

from neurofault.core.model import Model
from neurofault.core.options import OF_DATA, Options, as_typed, flag
from neurofault.core.sources import DataSource

WITHOUT_LITERAL = ("tokenizer", "transformer", "decode")
KERAS_MODELS = (".keras", ".h5", ".hdf5")  # A repair writes these with the layers, whatever was read.
REPAIR_VARIABLE = "fix"


class Variable(str):
    """An object that has no literal. In a call, it stands as the name of the user's variable."""

    __repr__ = str.__str__


@dataclass(frozen=True)
class Command:
    """A command on the user's own model and data.

    feeding: the options of the model and the data that findings have changed.
    options: the command's own, as they are typed. out: a file that only the command line needs.
    """

    verb: str
    model: str = "MODEL"
    data: DataSource = field(default_factory=lambda: DataSource("DATA"))
    weights: str = ""  # of the model, if they were given apart
    feeding: Options = field(default_factory=dict)
    options: Mapping[str, str] = field(default_factory=dict)
    out: str | None = None
    kept: Options | None = None  # the options of a module that was given in Python, and of no other model
    python_inputs: tuple[str, str] | None = None  # the variables of the call, where they are not `model` and `data`
    is_kept: bool = False  # a later command needs its result, so Python keeps that in a variable
    follows_repair: bool = False  # it works on the result of an earlier command

    @classmethod
    def on(cls, verb: str, model: Model, data: DataSource) -> "Command":
        """A model or data that came from no file is written as a placeholder."""
        name = model.source.name
        named = bool(name) and data.name != DataSource.name and "transform" not in data.options
        source = replace(data, name=data.name if named else "DATA", files=())
        return cls(verb, name or "MODEL", source, model.source.weights, kept=None if name else _options_of(model))

    def after(self, repair: "Command") -> "Command":
        """The same command, on the model that an earlier repair writes."""
        assert repair.out is not None
        model, weights = _repaired_files(repair.model, repair.weights, Path(repair.out))
        return replace(self, model=model, weights=weights, follows_repair=True)

    def for_shell(self) -> str:
        weights = as_typed({"weights": self.weights}) if self.weights else []
        words = ["neurofault", self.verb, self.model, self.data.name, *weights, *_without_weights(self.data.flags)]
        words += as_typed(self.feeding)
        for name, value in self.options.items():
            words += [flag(name), value]
        if self.out is not None:
            words += ["--out", self.out]
        return shlex.join(words)

    def for_python(self) -> str:
        arguments = list(self.python_inputs or (self._model_in_python(), self._data_in_python()))
        literals = {name: repr(value) for name, value in self.options.items() if name != "against_weights"}
        if "distance" in literals:
            literals["distance"] = self.options["distance"]  # such as 8/255, which Python can work out
        if "against" in literals:
            literals["against"] = "other"
        arguments += [f"{name}={literal}" for name, literal in literals.items()]
        call = f"nf.{self.verb}({', '.join(arguments)})"
        return f"{REPAIR_VARIABLE} = {call}" if self.is_kept else call

    def _model_in_python(self) -> str:
        if self.follows_repair:  # the repaired model has the options that it was repaired with
            return f"{REPAIR_VARIABLE}.model"
        changed = {name: value for name, value in self.feeding.items() if name not in OF_DATA}
        if not changed:
            return "model"
        if self.kept is None or "tokenizer" in changed:
            return f"nf.load_model(model, {_keywords(changed)})"
        return f"nf.Model(module, {_keywords({**self.kept, **changed})})"

    def _data_in_python(self) -> str:
        changed = {name: value for name, value in self.feeding.items() if name in OF_DATA}
        if not changed:
            return "data"
        if not self.data.is_path:
            return f"nf.load_data(data, {_keywords(changed)})"
        return f"nf.load_data(path, {_keywords({**self.data.options, **changed})})"


def _repaired_files(model: str, weights: str, out: Path) -> tuple[str, str]:
    """What to give as MODEL and as --weights, to load what a repair of that model has written to `out`."""
    if out.suffix == ".json":
        ending = ".keras" if weights.endswith(".keras") else ".h5"
        return str(out), str(out.with_suffix(ending))
    is_built_by_code = ":" in model and not model.startswith("hf:") and not Path(model).exists()
    if (weights or is_built_by_code) and out.suffix not in KERAS_MODELS:
        return model, str(out)
    return str(out), ""


def _without_weights(flags: tuple[str, ...]) -> list[str]:
    """Leaves out --weights and its value."""
    pairs = zip(("", *flags), flags, strict=False)
    return [word for before, word in pairs if before != "--weights" and word.partition("=")[0] != "--weights"]


def _options_of(model: Model) -> Options:
    """Those that differ from their defaults."""
    options = {}
    for item in fields(model):
        value = getattr(model, item.name)
        if not (item.kw_only and item.repr) or value is None:
            continue
        literal = Variable(item.name) if item.name in WITHOUT_LITERAL else np.asarray(value).tolist()
        if literal != item.default:
            options[item.name] = literal
    return options


def _keywords(options: Options) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items())


@dataclass(frozen=True)
class Step:
    """What to do next: its `purpose` in words, and the command that does it."""

    purpose: str
    action: Command

    @property
    def command(self) -> str:
        """The command, as it is typed in a shell."""
        return self.action.for_shell()

    @property
    def call(self) -> str:
        """The command, as a call in Python."""
        return self.action.for_python()
