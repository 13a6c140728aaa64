"""The page's figures are the plan's, and the model's names stay text."""

import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest

import taut
from command import run
from ranks import tied_gpt
from small_models import mlp, samples
from text_models import build, noise

TAGS = """html meta title style h1 h2 p dl div dt dd span i ul li table tr th td
    svg path text rect polygon polyline circle"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(Path(path).read_text())
        self.text = "\n".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def boxes(self):
        """Of the arena's map: left, top, right and bottom in the drawing."""
        start = [i for i, (tag, _) in enumerate(self.tags) if tag == "svg"][1]
        sides = [
            [float(a[k]) for k in ("x", "y", "width", "height")]
            for tag, a in self.tags[start:]
            if tag == "rect"
        ]
        return np.array([[x, y, x + width, y + height] for x, y, width, height in sides])


def recurrent():
    body = """y = Scan<num_scan_inputs=1,
        body = step (float[4,32] h, float[4,32] v) => (float[4,32] n) {
        p = MatMul(h, w) s = Add(p, v) n = Tanh(s) }>(first, x)"""
    inputs = {"first": noise(4, 32), "x": noise(9, 4, 32)}
    model = build(body, inputs, {"y": noise(4, 32)}, {"w": noise(32, 32)})
    return model, taut.MeanSquaredError("y"), inputs | {"target": noise(4, 32)}


@pytest.mark.parametrize(
    ("job", "options"),
    [
        (tied_gpt, {}),
        (tied_gpt, {"accumulate": 2}),
        (tied_gpt, {"recompute": taut.Recompute("all")}),
        (recurrent, {}),
    ],
)
def test_the_map_has_no_overlap_and_reaches_the_peak(job, options, tmp_path):
    model, loss, data = job()
    plan = taut.Trainer(model, loss, **options).plan(data)
    plan.save_report(tmp_path / "plan.html")
    page = Page(tmp_path / "plan.html")

    left, top, right, bottom = page.boxes().T
    across = np.minimum.outer(right, right) - np.maximum.outer(left, left)
    down = np.minimum.outer(bottom, bottom) - np.maximum.outer(top, top)
    assert not np.triu((across > 0.03) & (down > 0.03), 1).any()
    size, unit = re.search(r"([\d.]+) (\w+) of the arena", page.text).groups()
    peak = float(size) * {"KiB": 2**10, "MiB": 2**20}[unit]
    assert 0.85 * plan.lower_bound_bytes <= peak <= 1.005 * plan.lower_bound_bytes
    assert "forward values" in page.text
    assert ("recomputed" in page.text) == ("recompute" in options)


def test_a_tied_tables_gradient_is_a_weights_from_its_first_part_on(tmp_path):
    model, loss, data = tied_gpt()
    taut.Trainer(model, loss).plan(data).save_report(tmp_path / "plan.html")
    cells = Page(tmp_path / "plan.html").texts
    assert cells[cells.index("Gradient___turned") + 1] == "weight gradients"


def test_the_page_says_what_the_budget_changed(tmp_path):
    model, loss, data = tied_gpt(240)
    free = taut.Trainer(model, loss).plan(data)
    plan = taut.Trainer(model, loss, memory=free.total_bytes - free.arena_bytes // 2).plan(data)
    assert plan.unconstrained_bytes == free.unconstrained_bytes == free.total_bytes
    plan.save_report(tmp_path / "plan.html")
    page = Page(tmp_path / "plan.html")
    assert plan.savings
    assert set(plan.savings) <= set(page.texts)
    assert f"would take {free.total_bytes / 2**20:.2f} MiB" in page.text


def test_the_commands_write_one_file_in_which_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = '</title><img src=x> & "größe" \''
    model = mlp()
    model.graph.node[0].name = model.graph.node[1].output[0] = model.graph.node[2].input[0] = name
    onnx.save(model, "<b>.onnx")
    np.savez("data.npz", **samples(64))
    job = "'<b>.onnx' --data data.npz --loss cross-entropy"
    run(f"plan {job} --report plan.html")
    run(f"train {job} --epochs 3 --validation data.npz --report train.html")

    for path in ("plan.html", "train.html"):
        page = Page(path)
        assert {tag for tag, _ in page.tags} <= set(TAGS.split())
        assert not any({"src", "href"} & set(attributes) for _, attributes in page.tags)
        assert "url(" not in page.text
        assert name in page.text
        assert "for <b>.onnx" in page.text
    assert f'for Gemm node "{name}"' in page.text.partition("The slowest ops")[2]
    curves = [attributes["points"].split() for tag, attributes in page.tags if tag == "polyline"]
    assert list(map(len, curves)) == [6, 3, 3]
