"""The report of every task, modality and command, on a phone and on a desk, in light and in dark."""

import json
import re
import shlex
from contextlib import chdir

import numpy as np
import pages
import pytest
from axe_playwright_python.sync_playwright import Axe

from neurofault.cli.main import main

# What is cut off, or lies beyond the side of the screen. Only a matrix may scroll sideways, in a box that takes focus.
HIDDEN = """root => [root, ...root.querySelectorAll("*")].filter(element => {
    if (!element.checkVisibility() || element.closest("svg, select, .track, .units")) return false;
    if (element.closest(".across[tabindex]:has(.matrix)")) return false;
    const style = getComputedStyle(element), box = element.getBoundingClientRect();
    const isCutAcross = style.overflowX != "visible" && element.scrollWidth > element.clientWidth + 1;
    const isCutDown = style.overflowY == "hidden" && element.scrollHeight > element.clientHeight + 1;
    return isCutAcross || isCutDown || box.right > innerWidth + 1 || box.left < -1;
}).map(element => element.outerHTML.slice(0, 120))"""

COUNTS = """async () => {
    const dialog = document.getElementById("rows"), found = [];
    for (const button of document.querySelectorAll("button.rows")) {
        button.click();
        while (!dialog.open) await new Promise(requestAnimationFrame);
        found.push([button.title, button.dataset.count, document.getElementById("rows-status").textContent]);
        dialog.close();
    }
    return found;
}"""


def serious(page, within):
    found = Axe().run(page, context=within).response["violations"]
    return [(one["id"], one["nodes"][0]["html"]) for one in found if one["impact"] in ("serious", "critical")]


@pytest.mark.parametrize("make", pages.ALL)
def test_nothing_is_hidden_and_every_count_opens_as_many_rows_as_it_says(make, runs, visit):
    page = visit(runs(make) / "report.html")
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    for width, scheme in ((390, "dark"), (1280, "light")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        assert page.locator("body").evaluate(HIDDEN) == []
        assert serious(page, "html") == []
        if make is not pages.comparison:
            page.locator(".tiles button.rows").first.click()
            assert page.locator("#rows[open]").evaluate(HIDDEN) == []
            assert serious(page, "#rows") == []
            page.locator("#rows .close").click()
    for title, count, status in page.evaluate(COUNTS):
        assert count == re.search(r"of ([\d,]+) rows", status)[1].replace(",", ""), title


def test_an_exports_heading_chart_and_fix_name_one_cause_and_the_fix_cures_it(runs, visit, capsys):
    folder = runs(pages.export)
    page, result = visit(folder / "report.html"), json.loads((folder / "result.json").read_text())
    (blamed,) = result["layers"]
    assert page.locator("h1").inner_text().endswith(f"because of the scale of the inputs, at {blamed['layer']}")
    assert max(result["profile"], key=lambda layer: layer["share"])["layer"] == blamed["layer"]
    assert page.locator("#profile .suspect th").inner_text() == blamed["layer"]

    command = page.locator(".next code").inner_text()
    assert command == "neurofault diff model.onnx rows.npz --bounds 0 255 --against int8.onnx"
    capsys.readouterr()
    with chdir(folder.parent):
        main([*shlex.split(command)[1:], "--seeds", "1", "--json"])
    assert json.loads(capsys.readouterr().out)["disagree"] < 0.05 < 0.3 < result["disagree"]


def test_a_trigger_is_shown_large_alone_and_on_a_real_input(runs, visit):
    page = visit(runs(pages.backdoor) / "report.html", 390)
    pictures = page.locator(".trigger img").all()
    assert [picture.bounding_box()["width"] > 300 for picture in pictures] == [True] * 3
    assert page.locator(".trigger figcaption").last.inner_text() == "With the trigger, it is predicted as 3"
    alone = abs(np.load(runs(pages.backdoor) / "exhibits.npz")["trigger0_change"] - 127.5)
    assert alone[22:27, 1:6].max() == alone.max() > 10 * np.median(alone)
