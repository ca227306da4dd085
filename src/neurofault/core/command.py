"""A command that we suggest to the user. It stays data until it is printed, for the shell or for Python."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace

import numpy as np

from neurofault.core.model import Model
from neurofault.core.options import OF_DATA, Options, as_typed, flag
from neurofault.core.sources import DataSource

WITHOUT_LITERAL = ("tokenizer", "transformer", "decode")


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
    feeding: Options = field(default_factory=dict)
    options: Mapping[str, str] = field(default_factory=dict)
    out: str | None = None
    kept: Options | None = None  # the options of a module that was given in Python, and of no other model
    python_inputs: tuple[str, str] | None = None  # the variables of the call, where they are not `model` and `data`

    @classmethod
    def on(cls, verb: str, model: Model, data: DataSource) -> "Command":
        """A model or data that came from no file is written as a placeholder."""
        name = model.source.name
        named = bool(name) and data.name != DataSource.name and "transform" not in data.options
        source = replace(data, name=data.name if named else "DATA", files=())
        return cls(verb, name or "MODEL", source, kept=None if name else _options_of(model))

    def for_shell(self) -> str:
        words = ["neurofault", self.verb, self.model, self.data.name, *self.data.flags, *as_typed(self.feeding)]
        for name, value in self.options.items():
            words += [flag(name), value]
        if self.out is not None:
            words += ["--out", self.out]
        return shlex.join(words)

    def for_python(self) -> str:
        arguments = list(self.python_inputs or (self._model_in_python(), self._data_in_python()))
        for name, value in self.options.items():
            literal = value if name == "distance" else repr(value)  # such as 8/255, which Python can work out
            arguments.append(f"{name}={literal}")
        return f"nf.{self.verb}({', '.join(arguments)})"

    def _model_in_python(self) -> str:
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
