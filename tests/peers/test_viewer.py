"""Drives the page that `troupe-trace view` writes, in headless Chromium.

It needs Debian's chromium and chromium-driver. Set TROUPE_SCREENSHOTS to a folder to keep pictures.
"""

from __future__ import annotations

import os
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

import cli
import numpy as np
import onnx
import pytest
from selenium.webdriver import ActionChains, Chrome, ChromeOptions, Keys
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.common.by import By

HOSTILE = "</script><script>window.owned = 1</script><img src=x onerror='window.owned = 1'><!--"
LOOP = """<ir_version: 8, opset_import: ["" : 17]>
    doubling (int64 n, bool yes, float[64,64] x) => (float[64,64] y) {
      y = Loop(n, yes, x) <body = b (int64 i, bool c, float[64,64] v) => (bool c, float[64,64] w) {
        product = MatMul(v, v)  turned = Transpose(product)  w = Softmax(turned) }> }"""


@pytest.fixture(scope="module")
def browser() -> Iterator[Chrome]:
    options = ChromeOptions()
    options.binary_location = "/usr/bin/chromium"
    # No name resolves, so the page has to work offline.
    for flag in ["headless=new", "no-sandbox", "host-resolver-rules=MAP * ~NOTFOUND"]:
        options.add_argument(f"--{flag}")
    options.add_argument("--window-size=1400,950")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with Chrome(options, Service("/usr/bin/chromedriver")) as driver:
        yield driver


@pytest.fixture(autouse=True)
def clean_console(browser: Chrome, request: pytest.FixtureRequest) -> Iterator[None]:
    yield
    settle(browser)
    if folder := os.environ.get("TROUPE_SCREENSHOTS"):
        browser.save_screenshot(f"{folder}/{request.node.name}.png")
    assert [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []


def settle(browser: Chrome) -> None:
    browser.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")


def record_loop(folder: Path, turns: int, name: str = "") -> Path:
    model = onnx.parser.parse_model(LOOP)
    body = model.graph.node[0].attribute[0].g
    if name:
        body.node[0].name = body.node[0].output[0] = body.node[1].input[0] = name
    onnx.save(model, folder / "loop.onnx")
    inputs = {"n": np.array(turns), "yes": np.array(True), "x": np.ones((64, 64), np.float32)}
    cli.call("run", folder / "loop.onnx", inputs, "--trace", str(folder / "loop.trace"))
    return folder / "loop.trace"


def view(browser: Chrome, trace: Path) -> None:
    subprocess.run([cli.BINARY.with_name("troupe-trace"), "view", trace], check=True)
    browser.get(trace.with_suffix(".html").as_uri())
    settle(browser)


def point_at(browser: Chrome, panel: str, script: str) -> ActionChains:
    """Moves the pointer to the point of a panel's canvas that `script` returns."""
    x, y = browser.execute_script(script)
    box = browser.find_element(By.CSS_SELECTOR, f"#{panel} canvas").rect
    actions = ActionChains(browser, duration=0)
    actions.w3c_actions.pointer_action.move_to_location(box["x"] + x, box["y"] + y)
    return actions


def point_at_product(browser: Chrome) -> ActionChains:
    return point_at(
        browser,
        "timeline",
        """const m = messages.find((m) => m.kind === "fork");
           return [GUTTER + ((m.start + m.end) / 2 - view.start) * timeline.scale,
                   timeline.rowAt(timeline.positions.get(m.actor)).top + 7];""",
    )


def text_of(browser: Chrome, element: str) -> str:
    return browser.find_element(By.ID, element).text


def test_clicking_shows_tensors_in_every_panel(browser: Chrome, tmp_path: Path) -> None:
    view(browser, record_loop(tmp_path, 3))
    assert "15 messages" in text_of(browser, "summary")
    point_at_product(browser).click().perform()
    assert "out product float32[64,64] 16 KiB at" in text_of(browser, "details")
    ActionChains(browser).send_keys(Keys.ARROW_RIGHT).perform()
    assert text_of(browser, "details").startswith('body/Transpose "turned"')

    last_box = """const b = [...graph.boxes.values()].at(-1);
        return [(b.x - graph.x) * graph.scale + graph.width / 2,
                (b.y - graph.y) * graph.scale + graph.height / 2];"""
    point_at(browser, "graph", last_box).click().perform()
    assert text_of(browser, "details").startswith('body/Softmax "w"')

    first_buffer = """const band = arena.bands.find((b) => b.track.items.includes(buffers[0]));
        return [GUTTER + ((buffers[0].start + buffers[0].end) / 2 - view.start) * arena.scale,
                band.top + band.height / 2];"""
    point_at(browser, "arena", first_buffer).click().perform()
    assert text_of(browser, "details").startswith('body/MatMul "product"')


def test_wheel_zooms_and_drag_pans(browser: Chrome, tmp_path: Path) -> None:
    view(browser, record_loop(tmp_path, 20))
    canvas = browser.find_element(By.CSS_SELECTOR, "#timeline canvas")
    shown = "return [view.start, view.end - view.start]"
    _, whole = browser.execute_script(shown)
    ActionChains(browser).scroll_from_origin(ScrollOrigin.from_element(canvas), 0, -600).perform()
    settle(browser)
    start, length = browser.execute_script(shown)
    assert length < whole / 2
    ActionChains(browser).drag_and_drop_by_offset(canvas, -100, 0).perform()
    moved, same = browser.execute_script(shown)
    assert moved > start
    assert same == pytest.approx(length)


def test_names_stay_text(browser: Chrome, tmp_path: Path) -> None:
    view(browser, record_loop(tmp_path, 2, HOSTILE))
    assert HOSTILE in text_of(browser, "details")
    point_at_product(browser).perform()
    assert HOSTILE in text_of(browser, "tooltip")
    point_at_product(browser).click().perform()
    assert text_of(browser, "details").count(HOSTILE) == 2
    assert browser.execute_script("return [window.owned, document.images.length]") == [None, 0]


def test_a_trace_without_runs_opens(browser: Chrome, tmp_path: Path) -> None:
    (tmp_path / "empty.trace").write_bytes(b"troupe-trace 1\n")
    view(browser, tmp_path / "empty.trace")
    assert "0 messages" in text_of(browser, "summary")
    assert "cut short" in text_of(browser, "summary")


def test_drawing_follows_the_pixels_and_not_the_events(browser: Chrome, tmp_path: Path) -> None:
    view(browser, record_loop(tmp_path, 25_000))
    assert "100,003 messages" in text_of(browser, "summary")
    frames = browser.execute_script(
        """const fill = Panel.prototype.fill;
           let rectangles = 0;
           Panel.prototype.fill = function (...box) { rectangles++; fill.apply(this, box); };
           return Array.from({length: 30}, () => {
             const start = performance.now();
             rectangles = 0;
             for (const panel of panels) { panel.paint(); panel.pen.getImageData(0, 0, 1, 1); }
             timeline.zoom(1.3, 600);
             return [rectangles, performance.now() - start];
           });"""
    )
    times = [ms for _, ms in frames]
    print(f"a frame takes {statistics.median(times):.1f} ms, and at most {max(times):.1f} ms")
    assert max(rectangles for rectangles, _ in frames) < 5000
