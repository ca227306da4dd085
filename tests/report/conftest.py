import shutil

import pytest
import torch
from filelock import FileLock
from support import digits, small

import neurofault as nf

QUIET = ["--disable-background-networking", "--disable-component-update", "--no-first-run", "--no-sandbox"]


@pytest.fixture(scope="session")
def checked(tmp_path_factory):
    """A check of the first 300 digits, and its run folder."""
    x, y = digits()
    folder = tmp_path_factory.mktemp("run")
    options = {"seeds": 40, "localizer": "ochiai", "skip": "backdoor", "min_accuracy": 0.99}
    return nf.check(small(), (x[:300], y[:300]), out=folder, **options), folder


@pytest.fixture(scope="session")
def runs(shared_folder):
    """Gives the run folder that a function of `pages` writes."""

    def run(make):
        folder = shared_folder / f"page-{make.__name__}"
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                folder.mkdir()
                torch.manual_seed(0)
                make(folder)
        return folder / "run"

    return run


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    if program is None:
        pytest.skip("needs chromium on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a file. The test fails if the page complains, opens a dialog, or asks for anything but itself."""
    context, troubles = browser.new_context(offline=True), []

    def opened(file, width=1200):
        page, address = context.new_page(), file.as_uri()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("console", lambda message: troubles.append(message.text))
        page.on("pageerror", troubles.append)
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda asked: asked.url.startswith((address, "data:")) or troubles.append(asked.url))
        page.goto(address)
        return page

    yield opened
    context.close()
    assert troubles == []
