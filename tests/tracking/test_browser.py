"""Our pages as MLflow's UI shows them in a window of 1,280 px, where a report's pane is 514 px wide."""

import re
import shutil
import signal
import uuid
from pathlib import Path

import mlflow
import pytest

from casmi_mlflow import (
    audit,
    benchmark,
    compare,
    confirm,
    explain,
    export,
    ladder,
    ledger,
    predict,
    register,
    split,
    sweep,
    transfer,
)
from casmi_mlflow.splits import sealed
from tests.support import DECIDING, Lab, artifacts, free_port, listening, start, wait_for
from tests.test_confirm import write_test_file

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")]

REPORTS = ("Report", "BETTER")
#: Lists what reaches past the pane's edge, or has to be scrolled sideways.
CUT_OFF = """() => {
    document.querySelectorAll("details").forEach(fold => fold.open = true);
    const isCut = element => element.getBoundingClientRect().right > document.documentElement.clientWidth + 1
        || (element.matches(".scroll, td, p, li") && element.scrollWidth > element.clientWidth + 1);
    const elements = [...document.querySelectorAll(".casmi :not(svg *, option)")];
    return elements.filter(isCut).map(element => element.outerHTML.slice(0, 150));
}"""


class Curved:
    deterministic, pretrained = True, False

    def __init__(self, tag):
        self.tag = tag

    def fit(self, training):
        training.cached(lambda: mlflow.log_metric("loss", 1.0), version=self.tag)

    def score(self, query, candidates):
        return 0 * candidates.masses


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        window = browser.new_context(viewport={"width": 1280, "height": 900})
        window.set_default_timeout(120_000)
        window.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        yield window.new_page()
        browser.close()


def cut_off_in(page, path):
    page.set_viewport_size({"width": 514, "height": 900})
    page.goto(path.resolve().as_uri())
    return page.evaluate(CUT_OFF)


def assert_fits_the_pane(page, path):
    """No link opens from the pane, so a report has none."""
    assert cut_off_in(page, path) == [] and not page.locator("a").count(), page.title()


@pytest.fixture
def story(demo, project, monkeypatch):
    """A run that reuses a fit, the run that beats it, their comparison and its confirmation."""
    monkeypatch.setattr(sealed, "FEWEST", 20)
    monkeypatch.setattr(sealed, "SIZE", 40)
    lab = Lab(demo.cache, [*demo.base, "scenarios.known=false", "split.swaps=1"])
    scorer = Curved(uuid.uuid4().hex)
    lab.run(scorer=scorer)
    old, new = (
        lab.run(scorer=scorer, run_name="old"),
        lab.run(scorer="fragments", run_name="new"),
    )
    return old, new, compare(old, new), confirm(scorers=[scorer, None])


@pytest.mark.renders
def test_every_kind_of_link_opens_inside_mlflow_and_no_report_is_cut_off(story, page):
    old, new, comparison, _ = story
    ui = start("ui", "--port", port := free_port())

    def follow(source, link, target):
        """MLflow folds a description, and opens its links in a new tab."""
        page.goto(f"http://127.0.0.1:{port}/#{source.url.partition('#')[2]}")
        page.locator(f"a[href*='{source.run_id}/artifacts/report.html']").wait_for()
        if (unfold := page.get_by_text("Show more")).count():
            unfold.first.click()
        with page.expect_popup() as opened:
            page.get_by_role("link", name=link).first.click()
        with opened.value as tab:
            shown = tab.frame_locator("iframe") if link in REPORTS else tab
            shown.get_by_text(target).first.wait_for()
            assert link not in REPORTS or shown.locator("html").evaluate(CUT_OFF) == []

    try:
        wait_for(lambda: listening(port), ui)
        follow(old, f"Fit for {DECIDING}", re.compile("^loss$"))
        follow(old, "BETTER", "BETTER: new beats old")
        follow(new, "Report", "Evaluation of new")
        follow(new, "All runs on this split", re.compile("^confirmed$"))
        follow(comparison, "Old run", f"Fit for {DECIDING}")
        runs = f'["{new.run_id}","{old.run_id}"]'
        page.goto(f'http://127.0.0.1:{port}/#/compare-runs?runs={runs}&experiments=["1"]')
        page.locator(".axis-title", has_text=f"1_mrr/{DECIDING}").wait_for()
    finally:
        ui.send_signal(signal.SIGTERM)
        ui.communicate(timeout=60)

    for result in story:
        assert_fits_the_pane(page, artifacts(result.run_id) / "report.html")
    ledger(html="ledger.html")
    assert cut_off_in(page, Path("ledger.html")) == []


@pytest.mark.renders
def test_no_other_page_is_cut_off(small_demo, project, page):
    settings, unknowns = small_demo.settings, f"test={small_demo.folder / 'test.parquet'}"
    write_test_file("truths.mgf", small_demo.prepared.questions(DECIDING))
    results = [
        audit(settings),
        split(settings),
        export(settings, "export.light=true", out="export"),
        ladder(settings, scorer="chance"),
        transfer(settings, "transfer.size=20", scorer="chance"),
        register(settings, scorer="chance"),
        answers := predict(settings, unknowns, "out=out.csv", scorer="chance"),
        swept := sweep(settings, "sweep.trials=2", scorer="analog"),
        benchmark(settings, test="truths.mgf", scorer="chance"),
    ]
    for result in results:
        assert_fits_the_pane(page, artifacts(result.run_id) / "report.html")
    for run in (answers, swept):
        assert_fits_the_pane(page, Path(explain(run, run.tables["molecules"].molecule_id.iloc[0]).out))
