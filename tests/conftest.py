import importlib
import os

import pytest
import torch

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["KERAS_BACKEND"] = "torch"
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """ART's first import writes its configuration file, and fails if two workers do that at once."""
    importlib.import_module("art")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """The search for triggers is most of a small check's time. Where it is not the subject, it is made to look dear."""
    with pytest.MonkeyPatch.context() as patch:
        if item.path.parent.name not in ("diagnoses", "repairs"):
            patch.setattr("neurofault.diagnoses.diagnose.PUTTING", 1e12)
        return (yield)


@pytest.fixture(autouse=True)
def seeded(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("NEUROFAULT_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    torch.manual_seed(0)
