"""The report at a phone's width and in print."""

import re
import shutil
import subprocess

import polars as pl
import pytest
from matplotlib.image import imread
from playwright.sync_api import sync_playwright

from medarbor.cli import main

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FIREFOX = shutil.which("firefox") or shutil.which("firefox-esr")
PHONE, PAPER = 360, 680
FAULTS = """(() => {
  const all = (query) => [...document.querySelectorAll(query)];
  const wide = all("html, .scroll").filter((box) => box.scrollWidth > box.clientWidth + 1);
  const cut = all("td, p, svg").filter((box) => box.getBoundingClientRect().right > innerWidth);
  const size = (text) => text.ownerSVGElement.getScreenCTM().a * parseFloat(getComputedStyle(text).fontSize);
  const tiny = all("svg text").filter((text) => size(text) < 8);
  return [...wide, ...cut, ...tiny].map((box) => box.tagName + " " + box.textContent.trim().slice(0, 40));
})()"""


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
def test_nothing_is_cut_off_or_tiny_in_chromium(risk_page):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.goto(risk_page.path.as_uri())
        for width, media in ((PHONE, "screen"), (1200, "screen"), (PAPER, "print")):
            page.set_viewport_size({"width": width, "height": 740})
            page.emulate_media(media=media)
            assert page.evaluate(FAULTS) == []
            assert page.locator("#verdict .lead").bounding_box()["y"] < 250
        assert 2 <= len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 11
        page.emulate_media(media="screen")
        for name, start in (("ROC as SVG", "<svg"), ("By sex as CSV", "sex,patients")):
            with page.expect_download() as download:
                page.get_by_label(f"Save {name}").click()
            assert download.value.path().read_text("utf-8-sig").startswith(start)


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
def test_a_comparison_with_a_long_name_fits_the_screen_and_the_paper(tmp_path, monkeypatch, record):
    monkeypatch.chdir(tmp_path)
    record.filter(pl.col("patient_id") < "P00150").write_parquet("record.parquet")
    study = "--task outcome --outcome readmission --at discharge --within 90d --folds 2 --jobs 1"
    models = "logistic:terms=1:first_visits=false:iterations=5"
    main(f"compare record.parquet {study} --models {models} --html c.html".split())
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.goto((tmp_path / "c.html").as_uri())
        for width, media in ((1200, "screen"), (PAPER, "print")):
            page.set_viewport_size({"width": width, "height": 740})
            page.emulate_media(media=media)
            assert page.evaluate(FAULTS) == []


@pytest.mark.skipif(not FIREFOX, reason="needs firefox on PATH")
def test_nothing_is_cut_off_or_tiny_in_firefox(risk_page, tmp_path):
    """A copy of the page checks itself, and turns blue for the screenshot if all is well."""
    check = (
        f"if (innerWidth == {PHONE} && !{FAULTS}.length) document.documentElement.style.background = 'blue'"
    )
    source = re.sub("<meta http-equiv[^>]*>", "", risk_page.source)
    script = f"<script>onload = onresize = () => {{ {check} }}</script>"
    (tmp_path / "page.html").write_text(source + script, "utf-8")
    options = [
        "--headless",
        "--no-remote",
        "--profile",
        tmp_path,
        f"--window-size={PHONE},740",
        "--screenshot",
    ]
    command = [FIREFOX, *options, tmp_path / "page.png", (tmp_path / "page.html").as_uri()]
    subprocess.run(command, check=True, capture_output=True, timeout=300)
    assert imread(tmp_path / "page.png")[1, 1, :3].tolist() == [0, 0, 1]
