"""The report as a browser shows it."""

import numpy as np
import pytest
import torch
from torch import nn

import neurofault as nf


def column(page, table, place):
    return [text.strip() for text in page.locator(f"#{table} tbody tr > :nth-child({place})").all_inner_texts()]


def test_tables_sort_by_mouse_and_by_keyboard(visit, checked):
    result, folder = checked
    page, names = visit(folder / "report.html"), [str(neuron) for neuron in result.localize.neurons]
    page.locator("#fold > summary").click()
    assert column(page, "ranking", 2) == names
    page.locator("#ranking").get_by_role("button", name="Rank").click()
    assert column(page, "ranking", 2) == names[::-1]
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert column(page, "ranking", 2) == [
        str(neuron) for neuron in sorted(result.localize.neurons, key=lambda neuron: (neuron.layer, neuron.index))
    ]
    assert page.locator("#ranking [aria-sort=ascending]").inner_text() == "Neuron"
    page.locator("#classes").get_by_role("button", name="Class").press("Space")
    assert column(page, "classes", 1) == list("0123456789")


def test_the_gallery_filters_by_class(visit, checked):
    result, folder = checked
    page = visit(folder / "report.html")
    cards = page.locator("#gallery .card:visible")
    assert cards.count() == 12
    page.get_by_role("button", name="Show all").click()
    assert cards.count() == result.generate.broken  # the smallest of each seed
    page.get_by_label("True class").select_option("7")
    assert set(cards.locator(".good").all_inner_texts()) == {"✓ 7"}
    assert page.get_by_role("status").inner_text() == f"Showing {cards.count()} of {cards.count()}."


@pytest.mark.parametrize("width", [340, 700, 1200])
def test_every_picture_loads_and_nothing_runs_off_the_screen(visit, checked, width):
    page = visit(checked[1] / "report.html", width)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0 && image.alt != '')") == [True] * (
        page.locator("img").count()
    )
    for link in page.locator("nav a").all():
        assert page.locator(link.get_attribute("href")).count() == 1


def test_it_prints_without_its_controls(visit, checked):
    page = visit(checked[1] / "report.html")
    page.emulate_media(media="print")
    assert page.locator("nav:visible, select:visible").count() == 0
    assert page.locator("h1").is_visible()


def test_a_notebook_gets_a_working_report_in_a_frame(visit, checked, tmp_path):
    (tmp_path / "notebook.html").write_text(f"<meta charset=utf-8>{checked[0]._repr_html_()}", encoding="utf-8")
    frame = visit(tmp_path / "notebook.html").frame_locator("iframe")
    frame.get_by_role("link", name="Small changes").click()
    frame.get_by_label("True class").select_option("7")
    assert set(frame.locator("#gallery .good:visible").all_inner_texts()) == {"✓ 7"}


def test_sounds_play(visit, tmp_path):
    x = np.random.default_rng(0).uniform(-0.1, 0.1, (20, 4000)).astype(np.float32)
    module = nn.Sequential(nn.Linear(4000, 4), nn.Linear(4, 2))
    data = nf.Data(x, module(torch.tensor(x)).argmax(1), sample_rate=8000)
    nf.generate(module, data, distance=0.01, seeds=3, out=tmp_path)
    page = visit(tmp_path / "report.html")
    page.locator("#gallery .play").first.press("Enter")
    audio = page.locator("#gallery audio").first
    loaded = "audio => audio.readyState ? audio.duration : new Promise(r => audio.oncanplay = () => r(audio.duration))"
    assert audio.evaluate(loaded) == 0.5
