import doctest
import gc
import importlib
import os
from contextlib import chdir

import pytest
import torch
from filelock import FileLock

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["KERAS_BACKEND"] = "torch"
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """ART's first import writes its configuration file, and fails if two workers do that at once."""
    importlib.import_module("art")


def pytest_collection_finish():
    """The libraries' objects are there to stay, and each full garbage collection would go through all of them."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def seeded(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("NEUROFAULT_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def in_own_folder(request, monkeypatch):
    if request.path.parent.name in ("gate", "kinds", "reading"):
        monkeypatch.chdir(request.getfixturevalue("tmp_path"))


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """For what takes long to make. The workers of one run share it."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session")
def run_example():
    """Runs the example in a public function's docstring."""

    def run(name):
        nf = importlib.import_module("neurofault")
        example = doctest.DocTestParser().get_doctest(getattr(nf, name).__doc__, {"nf": nf}, name, None, 0)
        report = []
        failed, attempted = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
        assert attempted
        assert not failed, "".join(report)

    return run


@pytest.fixture(scope="session")
def demo_folder(shared_folder, run_example):
    with FileLock(shared_folder / "demo.lock"), chdir(shared_folder):
        if not (shared_folder / "demo").exists():
            run_example("demo")
    return shared_folder / "demo"
