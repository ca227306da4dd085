"""A debugger for trained neural networks. The names here are the public interface; all else may change."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from neurofault.architectures.mel import LogMel as LogMel
    from neurofault.base.errors import InputError as InputError
    from neurofault.core.data import Data as Data
    from neurofault.core.model import Model as Model
    from neurofault.formats.data.load import load_data as load_data
    from neurofault.formats.models.load import load_model as load_model
    from neurofault.gate.conditions import Replay as Replay
    from neurofault.lab.demo import demo as demo
    from neurofault.lab.papers.reproduce import reproduce as reproduce
    from neurofault.lab.papers.reproduction import Reproduction as Reproduction
    from neurofault.lab.training import Training as Training
    from neurofault.lab.training import train as train
    from neurofault.localizers.ranking import Neuron as Neuron
    from neurofault.localizers.ranking import Ranking as Ranking
    from neurofault.metrics.coverage import Coverage as Coverage
    from neurofault.metrics.shapley import ShapleyValues as ShapleyValues
    from neurofault.repairs.scoring import Repair as Repair
    from neurofault.results.check import Check as Check
    from neurofault.results.comparison import Comparison as Comparison
    from neurofault.results.inspection import Inspection as Inspection
    from neurofault.results.robustness import Robustness as Robustness
    from neurofault.results.suite import Suite as Suite
    from neurofault.verbs.finding import check as check
    from neurofault.verbs.finding import generate as generate
    from neurofault.verbs.finding import localize as localize
    from neurofault.verbs.finding import rebuild_report as rebuild_report
    from neurofault.verbs.finding import replay as replay
    from neurofault.verbs.measuring import compare as compare
    from neurofault.verbs.measuring import coverage as coverage
    from neurofault.verbs.measuring import inspect as inspect
    from neurofault.verbs.measuring import robustness as robustness
    from neurofault.verbs.measuring import shapley as shapley
    from neurofault.verbs.mending import repair as repair

# Imported on first use, so that the command line can answer --help without torch.
_HOMES = {
    "core.data": "Data",
    "base.errors": "InputError",
    "architectures.mel": "LogMel",
    "core.model": "Model",
    "formats.data.load": "load_data",
    "formats.models.load": "load_model",
    "lab.demo": "demo",
    "lab.papers.reproduce": "reproduce",
    "lab.papers.reproduction": "Reproduction",
    "lab.training": "Training train",
    "localizers.ranking": "Neuron Ranking",
    "metrics.coverage": "Coverage",
    "metrics.shapley": "ShapleyValues",
    "repairs.scoring": "Repair",
    "results.check": "Check",
    "results.comparison": "Comparison",
    "gate.conditions": "Replay",
    "results.inspection": "Inspection",
    "results.robustness": "Robustness",
    "results.suite": "Suite",
    "verbs.finding": "check generate localize rebuild_report replay",
    "verbs.measuring": "compare coverage inspect robustness shapley",
    "verbs.mending": "repair",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'neurofault' has no attribute {name!r}")
    return getattr(import_module(f"neurofault.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
