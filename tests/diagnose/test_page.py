import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from rkpatch.testing import make_model
from support import EXAMPLES

HOSTILE = "</script><b>"


@pytest.fixture(scope="module")
def browse():
    """Open a file in Chromium, and check that the page fetches nothing and fits the window."""
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        assert not os.environ.get("CI"), "CI needs Chromium"
        pytest.skip("install Chromium for the tests of the page")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)

        def open_(path):
            page, fetched = browser.new_page(viewport={"width": 1000, "height": 800}), []
            page.on("request", lambda request: fetched.append(request.url))
            page.goto(path.as_uri())
            assert fetched == [path.as_uri()]
            assert page.evaluate("document.documentElement.scrollWidth") <= 1000
            return page

        yield open_
        browser.close()


def test_the_page_of_an_apply_with_a_hostile_name(browse, cli, save, pictures, tmp_path):
    text = "(float[1,3,8,8] x) => (float[1,4,8,8] y) { c = Conv(x, w) s = Softsign(c) y = Sin(s) }"
    model = make_model(text, w=(4, 3, 1, 1))
    model.graph.node[1].name, model.graph.node[0].name = HOSTILE, '"><img src=x onerror=alert(1)>'
    assert (
        cli("apply", save(model), "-t", "rk3588", "-o", "o.onnx", "--dataset", pictures, "--report", "r.html").status
        == 0
    )
    page = browse(tmp_path / "r.html")
    assert page.locator("h1").inner_text() == "The model fits rk3588."
    assert page.locator("body > *").first.evaluate("element => element.tagName") == "HEADER"
    assert f"at {HOSTILE}" in page.locator("article", has_text="Softsign").inner_text()
    assert (page.locator("script, img").count(), page.locator("b").all_inner_texts()) == (0, ["passed"])
    assert page.locator("svg.before .op text").first.text_content() == "Softsign"
    assert page.locator("svg.after .op").count() == 3
    assert "1 on the CPU" in page.locator("body").inner_text()
    assert page.locator(".plot circle").count() == 5


def test_a_failed_check_stays_readable_at_5000_nodes(browse, cli, save, tmp_path):
    steps = " ".join(f"t{i + 1} = {('Relu', 'Tanh', 'Sin', 'Sigmoid')[i % 4]}(t{i})" for i in range(5000))
    model = save(f"(float[1,8,2,2] t0) => (int64[4,n] y) {{ {steps} y = NonZero(t5000) }}")
    assert cli("check", model, "-t", "rk3588", "--skip", "onnxsim", "--skip", "ops", "--report", "r.html").status == 1
    page = browse(tmp_path / "r.html")
    assert "1 node cannot be made to run" in page.locator("h1").inner_text()
    assert page.evaluate("document.documentElement.scrollHeight") < 2500


@pytest.mark.parametrize("name", ["model.onnx", "out.html"])
def test_the_page_replaces_no_model(name, cli):
    assert cli("apply", EXAMPLES / "tiny.onnxtxt", "-t", "rk3588", "-o", "out.html", "--report", name).status == 2
