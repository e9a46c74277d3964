"""What only the offline report does."""

from dataclasses import replace

import numpy as np
import pytest
from browsing import list_ids, wait_for_chart
from playwright.sync_api import expect

import cotd
from cotd.viewer import report
from cotd.viewer.page import read_plotly


def test_the_demos_800_stays_would_fit(report_path, stays):
    text, plotly_size = report_path.read_text("utf-8"), len(read_plotly())
    assert '"selection":null' in text and "This file holds patient data" in text
    assert plotly_size + 800 * (len(text) - plotly_size) / len(stays) < 1.1 * report.MAX_BYTES


def test_an_undrawn_id_never_shows_another_patients_chart(
    classifier, stays, open_page, tmp_path, monkeypatch
):
    monkeypatch.setattr(report, "MAX_BYTES", 0)
    monkeypatch.setattr(report, "MIN_DRAWING_BYTES", 80_000)
    path = cotd.write_report(classifier, stays[:14], tmp_path / "report.html")
    page, risks = open_page(path.as_uri()), classifier.predict_frame(stays[:14]).set_index("id")
    assert list_ids(page) == risks["p_1"].sort_values(ascending=False).index.tolist()
    undrawn = page.locator("tr:has-text('not drawn') a").all_inner_texts()
    note = page.inner_text("#drawn-note")
    assert f"draws {14 - len(undrawn)} of 14 records" in note and "cotd view MODEL DATA" in note
    page.locator("#cohort-table a").first.click()
    wait_for_chart(page, risks["p_1"].idxmax()).fill("#search", undrawn[0])
    expect(page.locator("#panels")).to_be_hidden()
    page.press("#search", "Enter")
    message = page.locator("#patient-message")
    expect(message).to_contain_text(f"{undrawn[0]} is in this cohort, but is not drawn")
    expect(message).to_contain_text(f"{risks['p_1'][undrawn[0]]:.1%}")
    expect(message.locator(".raises, .lowers")).to_have_count(3)
    expect(page.locator("#patient")).to_be_hidden()
    page.fill("#search", "sim-9999")
    expect(page.locator("#no-match")).to_have_text("“sim-9999” is not in this cohort.")
    page.goto(f"{path.as_uri()}#patient?id={risks['p_1'].idxmax()}")
    wait_for_chart(page, risks["p_1"].idxmax()).goto(f"{path.as_uri()}#patient?id=sim-9999")
    expect(message).to_have_text("“sim-9999” is not in this cohort.")
    assert page.locator("#panels svg").count() == 0


def test_patients_are_chosen_by_id(classifier, stays, tmp_path):
    path = cotd.write_report(classifier, stays[:3], tmp_path / "r.html", patients=["sim-0601"])
    assert "draws 1 of 3 records: those chosen by id" in path.read_text("utf-8")
    with pytest.raises(cotd.DataError, match="no record has the id 'x'"):
        cotd.write_report(classifier, stays, path, patients=["x"])
    with pytest.raises(cotd.CotdError, match="patients selects 0 records"):
        cotd.write_report(classifier, stays, path, patients=0)


def test_the_report_warns_of_each_unusual_record_once(classifier, unseen, open_page, tmp_path):
    values = np.tile(unseen[:6].to_array(), 2)
    values[0] = np.nan
    lengths = [48, 96, 96, 48, 48, 0]
    records = cotd.Records.from_array(values, channels=unseen.channels, lengths=lengths, step="1h")
    with pytest.warns(cotd.DataWarning) as caught:
        path = cotd.write_report(classifier, records, tmp_path / "report.html", [0, 1] * 3)
    messages = [str(each.message) for each in caught]
    assert [sum(text in each for each in messages) for text in ("no values", "longest")] == [1, 1]
    for record_id in "05":
        page = open_page(f"{path.as_uri()}#patient?id={record_id}")
        expect(page.locator("#resolution-note")).to_have_text("This record has no readings.")


def test_the_report_warns_of_outliers_once(classifier, unseen, tmp_path):
    rows = unseen[:6].rows.copy()
    rows[[5, 60], [0, 1]] = 5000
    with pytest.warns(cotd.DataWarning, match="went unmodelled") as caught:
        cotd.write_report(classifier, replace(unseen[:6], rows=rows), tmp_path / "report.html")
    assert [str(each.message)[:8] for each in caught] == ["2 values"]
