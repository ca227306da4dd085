"""Runs the code that readers will copy."""

import json
import os
import re
import shlex
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from filelock import FileLock
from support import ROOT, digits

import neurofault as nf
from neurofault.api.methods import GENERATORS, LOCALIZERS, REPAIRS
from neurofault.cli.main import main
from neurofault.cli.parser import build
from neurofault.io.models.load import save_model


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.M | re.S)
    return [(language, code) for language, code in found if language in languages]


def command(line):
    program, *arguments = shlex.split(os.path.expandvars(line), comments=True)
    assert program == "neurofault"
    return main(arguments)


def follow(page):
    """As a reader would: a Python block that opens with a file's name is saved, and all others are run."""
    steps = blocks(page, "python", "sh")
    assert steps
    for language, code in steps:
        if name := re.match(r"# (\w+\.py)\n", code):
            Path(name[1]).write_text(code)
        elif language == "python":
            exec(compile(code, page, "exec"), {})
        else:
            for line in code.splitlines():
                assert command(line) == line.endswith("# exits with 1"), line


@pytest.fixture(scope="module")
def tutorial(shared_folder):
    folder = shared_folder / "tutorial"
    folder.mkdir(exist_ok=True)
    with FileLock(folder.with_suffix(".lock")), chdir(folder), pytest.MonkeyPatch.context() as patch:
        if not folder.with_suffix(".done").exists():
            patch.syspath_prepend(folder)
            patch.delitem(sys.modules, "model", raising=False)
            follow("docs/tutorial.md")
            del sys.modules["model"]
            folder.with_suffix(".done").touch()
    return folder


@pytest.fixture
def project(tutorial, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(tutorial, tmp_path / "project"))


def test_the_tutorial_follows_the_advice_of_its_own_report(tutorial):
    advice = re.search(r'"next_command": "(.*)"', (tutorial / "baseline/result.json").read_text())[1]
    assert any(code.startswith(advice) for _, code in blocks("docs/tutorial.md", "sh"))
    assert all((tutorial / name).is_file() for name in ("run/report.html", "from-python/report.html", "curve.png"))


def test_the_tutorial_names_both_of_its_faults_and_cures_them(project):
    faulty = nf.diagnose(nf.load_model("model.py:Net", weights="faulty.pt"), "scans.npz")
    assert [(one.cause, one.details) for one in faulty.findings] == [
        ("preprocessing", {"flags": ["--invert"]}),
        ("class-bias", {"class": 8}),
    ]
    assert json.loads(Path("baseline/result.json").read_text())["findings"] == []


def test_the_page_on_causes(demo_files):
    follow("docs/causes.md")


def test_the_page_on_a_model_that_does_not_learn(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "net", raising=False)
    follow("docs/not-learning.md")
    del sys.modules["net"]
    ((_, shown), _) = blocks("docs/not-learning.md", "text")
    summary = shown.splitlines()[1]
    assert summary in capsys.readouterr().out


def test_the_page_on_a_fine_tuned_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("demo").mkdir()
    np.savez("demo/digits.npz", x=digits()[0][:600], y=digits()[1][:600])
    follow("docs/fine-tuning.md")
    del sys.modules["project"]
    printed = capsys.readouterr().out
    assert "The module came in training mode" in printed
    for _, shown in blocks("docs/fine-tuning.md", "text"):
        assert shown.strip() in printed


def test_the_page_on_the_gate(project):
    follow("docs/ci.md")
    assert Path("check.md").read_text().startswith("### neurofault check: passed")


VERSIONS = pytest.mark.parametrize(("weights", "passes"), [("repaired.pt", True), ("weights.pt", False)])


@pytest.fixture
def checkout(project):
    """As a CI job has it: the baseline's one committed file, and the data with the suite beside it."""
    Path("data").mkdir()
    Path("test.npz").rename("data/test.npz")
    Path("baseline/failures.npz").rename("data/failures.npz")
    for file in Path("baseline").iterdir():
        if file.name != "rows.npz":
            file.unlink()


@VERSIONS
def test_the_pytest_example_passes_the_repaired_model_alone(checkout, weights, passes):
    Path(weights).replace("weights.pt")
    test = shutil.copy(ROOT / "examples/test_model.py", f"test_example_{passes}.py")
    outcomes = []

    class Recorder:
        def pytest_runtest_logreport(self, report):
            outcomes.extend([report.passed] if report.when == "call" else [])

    pytest.main([test, "--import-mode=importlib", "-p", "no:cacheprovider", "--tb=line"], [Recorder()])
    assert outcomes == [passes, passes]


@VERSIONS
def test_the_workflow_passes_the_repaired_model_alone(checkout, monkeypatch, weights, passes):
    Path(weights).replace("weights.pt")
    steps = yaml.safe_load((ROOT / "examples/neurofault.yml").read_text())["jobs"]["gate"]["steps"]
    lines = [step["run"] for step in steps if step.get("run", "").startswith("neurofault")]
    for number, line in enumerate(lines):
        summary = Path(f"summary{number}")
        summary.touch()
        monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
        quick = " --skip backdoor,neuron" if line.startswith("neurofault check") else ""
        assert command(line + quick) == (0 if passes else 1)
        assert summary.read_text().splitlines()[0].endswith("passed" if passes else "failed")
    kept = Path().glob(steps[-1]["with"]["path"])
    assert [ElementTree.parse(file).find(".//failure") is None for file in kept] == [passes, passes]


def test_the_gitlab_job_runs_the_commands_of_the_workflow():
    job = yaml.safe_load((ROOT / "examples/gitlab-ci.yml").read_text())["neurofault"]
    steps = yaml.safe_load((ROOT / "examples/neurofault.yml").read_text())["jobs"]["gate"]["steps"]
    lines = [step["run"] for step in steps if step.get("run", "").startswith("neurofault")]
    assert job["script"] == [line.partition(" --markdown")[0] for line in lines]


@pytest.fixture
def demo_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The demo takes long, so a small network with the same kind of fault stands in for its files.
    x, y = digits()[0][:, 3:26:2, 3:26:2], digits()[1]
    model = nf.train("lenet1", nf.Data(x[:2000], y[:2000]), epochs=3).model
    layer = next(part for part in model.module.modules() if hasattr(part, "kernel_size") and hasattr(part, "weight"))
    layer.weight.data[0] *= -2
    save_model(model, Path("demo/faulty.safetensors"), force=False)
    np.savez("demo/digits.npz", x=x[2000:2400], y=y[2000:2400])


def test_the_page_on_own_methods(demo_files, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path.cwd())
    follow("docs/own-methods.md")
    assert re.search(r"pgd.py:pgd broke [1-9]", capsys.readouterr().out)
    assert len(Path("pgd.py").read_text().splitlines()) < 30


def test_the_python_on_the_demos_files(demo_files):
    ((_, code),), names = blocks("docs/python.md", "python"), {}
    exec(compile(code, "docs/python.md", "exec"), names)
    assert names["suite"].failures
    assert names["fix"].neurons


PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "benchmarks/README.md"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_references_name_every_method_flag_and_public_name():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    rows = [item for table in (LOCALIZERS, GENERATORS, REPAIRS) for item in table.items()]
    wanted = [f"`{name}` | {row.needs} | {row.costs} | {row.choose_for} |" for name, row in rows]
    wanted += [f"`nf.{name}" for name in nf.__all__]
    for parser in build()._subparsers._group_actions[0].choices.values():
        wanted += [f"`{flag}" for flag in parser._option_string_actions if flag not in ("-h", "--help")]
    assert [entry for entry in wanted if entry not in text] == []
