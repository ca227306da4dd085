"""The dialog of rows that a count or a name opens."""

import base64
import gzip
import json
import re

import numpy as np
import pandas as pd
import pytest
from pages import audio, images, photos, table, text

from neurofault.report import rows


def listed(page, title="Row"):
    page.locator("#rows[open]").wait_for()
    place = page.locator("#rows th").all_text_contents().index(title) + 1
    return page.locator(f"#rows td:nth-child({place})").all_text_contents()


@pytest.mark.parametrize("make", [images, table, audio, text])
def test_a_cell_opens_its_rows_by_keyboard(make, runs, visit):
    page, answers = visit(runs(make) / "report.html", 390), pd.read_csv(runs(make) / "predictions.csv")
    cell = page.locator("#accuracy .matrix td:not(.right) button").first
    cell.press("Enter")
    wanted = json.loads(cell.get_attribute("data-rows"))
    own = answers[(answers.label == wanted["label"]) & (answers.predicted == wanted["predicted"])]
    assert len(shown := set(map(int, listed(page)))) == min(len(own), 50)
    assert (int(cell.inner_text()), shown <= set(own.row)) == (len(own), True)
    assert page.locator("#rows tbody tr").first.locator("img, td:first-child:not(:empty)").count()
    page.keyboard.press("Escape")
    assert cell.evaluate("cell => cell == document.activeElement")
    assert page.locator(".finding").count() == page.locator(".finding:has(.strip figure):has(.copy)").count()


def test_a_class_name_opens_the_rows_of_that_class(runs, visit):
    page, answers = visit(runs(images) / "report.html"), pd.read_csv(runs(images) / "predictions.csv")
    page.locator("#classes tbody th").get_by_role("button", name="7").click()
    assert sorted(map(int, listed(page))) == answers.row[answers.label == 7].tolist()
    page.mouse.click(2, 2)  # beside the dialog
    page.locator(".matrix th[scope=col]").get_by_role("button", name="7").click()
    assert sorted(map(int, listed(page))) == answers.row[answers.predicted == 7].tolist()


def test_every_row_of_a_finding_has_a_picture_that_can_be_enlarged(runs, visit):
    page = visit(runs(photos) / "report.html", 390)
    (finding,) = json.loads((runs(photos) / "result.json").read_text())["findings"]
    assert len(finding["rows"]) > 250
    page.locator(".finding .all button").click()
    listed(page)
    while page.locator("#rows-more").is_visible():
        page.locator("#rows-more").click()
    assert sorted(map(int, listed(page))) == sorted(finding["rows"])
    assert page.locator("#rows img").count() == len(finding["rows"])

    picture = page.locator("#rows .enlarge").last
    picture.press("Enter")
    assert page.locator("#zoom img").bounding_box()["width"] > 340
    assert f"Row {listed(page)[-1]}: " in page.locator("#zoom h2").inner_text()
    page.keyboard.press("Escape")
    assert picture.evaluate("picture => picture == document.activeElement")
    close = page.locator("#rows .close").bounding_box()
    assert 0 <= close["y"] < 60  # though the list is scrolled to its end
    assert close["height"] >= 44


def test_a_failed_gate_comes_first_and_leads_to_its_rows_and_files(runs, visit):
    page, result = visit(runs(images) / "report.html"), json.loads((runs(images) / "result.json").read_text())
    assert page.locator("h1").inner_text() == "✗ Gate failed: max-class-drop"
    assert re.search(r"class 3 went from \d+.\d% to \d+.\d%", page.locator("h1 + ul").inner_text())
    assert not page.locator(".map").is_visible()
    page.get_by_role("button", name="See the newly broken rows").click()
    listed(page)
    page.locator("#rows").get_by_role("button", name="Row", exact=True).click()
    assert list(map(int, listed(page))) == result["baseline"]["newly_broken_rows"]
    name = listed(page, "File")[2]
    page.get_by_label("Filter").fill(name.rpartition("/")[2].upper())
    assert listed(page, "File") == [name]


def test_doubtful_labels_come_with_the_most_doubtful_first(runs, visit):
    page = visit(runs(text) / "report.html")
    page.locator(".finding .all button").click()
    assert (doubts := list(map(float, listed(page, "Doubt")))) == sorted(doubts, reverse=True)
    assert {int(row) % 10 for row in listed(page)} == {0}


def test_the_gallery_shows_the_shrunk_failures(checked):
    result, folder = checked
    shown = np.load(folder / "exhibits.npz")["failure_distance"]
    assert set(shown.tolist()) <= set(result.to_dict()["curve"]["distances"])
    assert np.median(shown) < np.median(result.generate.distance)


def test_rows_give_way_to_the_size_of_the_page():
    draw = np.random.default_rng(0)
    exhibits = {
        "table_row": np.arange(20_000),
        "table_file": np.array([draw.bytes(20).hex() for _ in range(20_000)], "S"),
    }
    packed = rows.packed(exhibits, 200_000)
    kept = json.loads(gzip.decompress(base64.b64decode(packed)))["columns"]["row"]
    assert 150_000 < len(packed) <= 200_000
    assert kept == list(range(len(kept)))
