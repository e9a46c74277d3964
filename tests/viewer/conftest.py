import shutil
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from threading import Event, Thread

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import cotd
from cotd.viewer.on_demand import OnDemandPatients
from cotd.viewer.server import Viewer
from cotd.viewer.summary import summarize_cohort


@pytest.fixture(autouse=True)
def isolate_cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")  # while it runs, the thread can start no other event loop
def browser():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def open_page(browser):
    """Open an address. The test fails on any script error, dialog or request to another origin."""
    pages, errors = [], []

    def open_address(address, is_phone=False):
        size = {"width": 390, "height": 720} if is_phone else {"width": 1280, "height": 720}
        page = browser.new_page(viewport=size, has_touch=is_phone, is_mobile=is_phone)
        allowed = "data:", "blob:", address.partition("#")[0]
        page.set_default_timeout(30_000)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog))
        page.on("request", lambda r: r.url.startswith(allowed) or errors.append(r.url))
        pages.append(page)
        page.goto(address)
        return page

    yield open_address
    for page in pages:
        page.close()
    assert errors == []


@contextmanager
def run_viewer(model, records, summary=None):
    summary = summary or summarize_cohort(model, records, None, "death", explain_all=False)[0]
    viewer, is_ready = Viewer(), Event()
    arguments = OnDemandPatients(model, records, summary), "Cohort viewer", is_ready.set
    (thread := Thread(target=viewer.serve_cohort, args=arguments, daemon=True)).start()
    assert is_ready.wait(60)
    try:
        yield viewer
    finally:
        viewer.stop_server()
        thread.join()


@pytest.fixture
def start_viewer():
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(run_viewer(*arguments)).url


@pytest.fixture(scope="session")
def stays():
    """Thirty of the demo's stays, with two covariates."""
    records = cotd.simulate_icu(800).records[[*range(600, 629), 706]]
    covariates = pd.DataFrame({"age": np.arange(50, 80), "sex": ["F", "M"] * 15})
    return replace(records, covariates=covariates)


@pytest.fixture(scope="session")
def viewer(classifier, stays):
    with run_viewer(classifier, stays) as running:
        yield running


@pytest.fixture(scope="session")
def report_path(classifier, stays, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    return cotd.write_report(classifier, stays, path, outcome="death")


@pytest.fixture(params=["report", "viewer"])
def address(request):
    """The same cohort, from each source of data."""
    if request.param == "report":
        return request.getfixturevalue("report_path").as_uri()
    return request.getfixturevalue("viewer").url
