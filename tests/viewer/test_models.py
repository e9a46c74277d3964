"""Each kind of model and of record, in a real browser."""

import re
from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from browsing import (
    assert_fits_width,
    download_file,
    hover_step,
    list_ids,
    open_patient,
    wait_for_chart,
    wait_for_figure,
)
from playwright.sync_api import expect
from sklearn.frozen import FrozenEstimator

import cotd
from cotd.viewer import on_demand, report, summary

MARKUP = "=</script><img src=x onerror=alert(1)><b>&#?"


def attach_dates(records, start):
    starts = np.full(len(records), np.datetime64(start, "us"))
    clock = replace(records.clock, starts=starts, stride=3.6e9, zone=ZoneInfo("Europe/Berlin"))
    return replace(records, clock=clock)


@pytest.fixture
def open_both(open_page, start_viewer, tmp_path, monkeypatch):
    """Yield a record's page: in the viewer on a desktop, and in the report on a phone."""

    def iterate_pages(model, records, record_id):
        result = summary.summarize_cohort(model, records, None, "outcome", explain_all=True)
        monkeypatch.setattr(
            report, "summarize_cohort", lambda *_, **__: result
        )  # one pass for both
        path = cotd.write_report(model, records, tmp_path / "report.html", patients=[record_id])
        url = start_viewer(model, records, result[0])
        for address, is_phone in ((url, False), (path.as_uri(), True)):
            yield (page := open_patient(open_page, address, record_id, is_phone=is_phone))
            assert_fits_width(page)

    return iterate_pages


def test_several_classes(vae, train, stays, open_both):
    def label_records(records):
        rates = np.nanmean(records.to_array()[:, 0], 1)
        names = np.array(["slow", "usual", "fast"])[np.digitize(rates, [80, 90])]
        return replace(records, record_labels=names)

    model = cotd.CoTDClassifier(FrozenEstimator(vae)).fit(label_records(train[:30]))
    expected = model.predict_frame(records := label_records(stays[:8])).iloc[0]
    name = expected["prediction"]
    reasons = model.explain(records[0]).query("`class` == @name and source != 'base'")
    largest = max(reasons["contribution"], key=abs)
    for page in open_both(model, records, expected["id"]):
        assert f"Probability of {name}\n\n{expected[f'p_{name}']:.1%}" in page.inner_text(
            "#prediction"
        )
        assert f"class score {largest:+.2f}" in page.inner_text("#reasons li")
        assert "Sensitivity for usual" in page.text_content("#scores")


def test_regression_with_dates_across_a_clock_change(vae, train, stays, open_both):
    def label_records(records):
        return replace(records, record_labels=np.nanmean(records.to_array()[:, 0], 1))

    model = cotd.CoTDRegressor(FrozenEstimator(vae)).fit(label_records(train[:30]))
    records = attach_dates(label_records(stays[-6:]), "2025-03-29T22:00")
    expected, event = model.predict_frame(records).iloc[-1], vae.events(records).iloc[-1]
    for page in open_both(model, records, "sim-0706"):
        interval = f"90% interval: {expected['lower']:.3g} to {expected['upper']:.3g}"
        assert f"{expected['prediction']:.3g}\n\n{interval}" in page.inner_text("#prediction")
        assert page.inner_text("#time-title") == "Date and time (Europe/Berlin), from 29 Mar 2025"
        times = [hover_step(page, 0, step).partition("\n")[0] for step in (2, 3)]
        assert times == ["30 Mar, 01:00", "30 Mar, 03:00"]
        assert f"{event['start'].day} {event['start']:%b, %H:%M}" in page.inner_text("#event-table")


def test_survival(vae, train, stays, open_both):
    def label_records(records):
        days = np.exp((120 - np.nanmean(records.to_array()[:, 0], 1)) / 20)
        events = (np.arange(len(days)) % 4 > 0).astype(int)
        return replace(
            records, record_labels=events, durations=pd.to_timedelta(days, "D").to_numpy()
        )

    model = cotd.CoTDSurvival(FrozenEstimator(vae)).fit(label_records(train[:30]))
    expected = model.predict_frame(records := label_records(stays[:8])).iloc[1]
    for page in open_both(model, records, expected["id"]):
        text = page.inner_text("#prediction")
        assert f"Hazard ratio for outcome\n\n{np.exp(expected['prediction']):.3g}" in text
        assert "Outcome, observed: yes" in text and "Follow-up (days)" in text
        assert "hazard \N{MULTIPLICATION SIGN}" in page.inner_text("#reasons")
        assert "Concordance (C-index)" in page.text_content("#scores")
    page.locator("#patient-figure").scroll_into_view_if_needed()
    expect(page.locator("#patient-figure")).to_contain_text("Event-free (%)")


def test_risks_by_step(step_classifier, stays, open_both):
    records = stays[:4]
    records = replace(records, record_labels=None, step_labels=records.rows[:, 0] > 80)
    risks = step_classifier.predict_frame(records[0]).iloc[:, -1]
    reasons = step_classifier.explain(records[0]).query("source != 'base'")
    for page in open_both(step_classifier, records, records.ids[0]):
        assert f"Highest, at hour {risks.idxmax()}" in page.inner_text("#prediction")
        expect(page.locator("[data-scores] [data-layer=threshold]")).to_be_attached()
        assert "Clinical utility" in page.text_content("#scores")
        if page.locator("#what-if-form").count():
            page.get_by_label("Step to explain").fill("20")
            expect(page.locator("#prediction")).to_contain_text(f"{risks[20]:.1%}")
            largest = max(reasons.query("time == 20")["contribution"], key=abs)
            assert f"{np.exp(largest):.2f}" in page.inner_text("#reasons li")
            page.select_option("[name=change]", "typical-baseline")
            changed = cotd.what_if(step_classifier, records[0], "typical-baseline").iloc[20, -1]
            expect(page.locator("#what-if .score").last).to_have_text(f"{changed:.1%}")
            expect(page.locator("[data-layer=whatIf]")).to_be_attached()


def test_the_positive_class_is_named(vae, train, stays, open_page, tmp_path):
    names = np.array(["survived", "died"])
    model = cotd.CoTDClassifier(FrozenEstimator(vae)).fit(train[:40], names[train.labels[:40]])
    y = pd.Series(names[stays.labels], name="discharge_status")
    page = open_page(cotd.write_report(model, stays, tmp_path / "r.html", y, patients=1).as_uri())
    risks = model.predict_frame(stays).set_index("id")["p_died"]
    assert "Risk of discharge status: died" in page.inner_text("#cohort-table thead")
    assert f"{risks.idxmax()}\t{risks.max():.1%}" in page.inner_text("#cohort-table tbody tr")
    page.click("nav >> text=Performance")
    curve = wait_for_figure(page, "precision-recall").locator(".plot").evaluate("p => p.data[0]")
    assert curve["name"] == "died"
    assert curve["y"][0] == pytest.approx(stays.labels.mean(), abs=1e-4)  # at full recall


def test_no_labels_with_a_rhythm_and_text_that_looks_like_markup(quick, open_both):
    rng, hours = np.random.default_rng(0), np.arange(24 * 6)
    values = 10 * np.cos(2 * np.pi * (hours - 14) / 24) + rng.normal(size=(12, 1, len(hours)))
    covariates = {"ward": ["Jane Roe", *["north"] * 11]}
    ids = [MARKUP, *(f"wrist-{index}" for index in range(11))]
    records = cotd.Records.from_array(
        values, channels=[MARKUP], ids=ids, step="1h", covariates=covariates
    )
    records = attach_dates(records, "2025-01-05T23:00")
    vae = quick(periods=["24h"]).fit(records[6:])
    for page in open_both(vae, records[:6], MARKUP):
        assert page.inner_text("#patient-id") == MARKUP
        assert re.search(
            rf"{re.escape(MARKUP)} had a rhythm of (19|20|21) ", page.inner_text("#reasons")
        )
        page.locator("#cycles").scroll_into_view_if_needed()
        expect(page.locator("#cycles .js-plotly-plot")).to_have_count(2)
        actogram, percentiles = page.locator("#cycles .plot").evaluate_all(
            "e => e.map(p => p.data)"
        )
        assert actogram[0]["y"][0] == "Mon 06 Jan"
        assert actogram[0]["z"][1] == pytest.approx(values[0, 0, 24:48], abs=1e-3)
        assert np.argmax(percentiles[-1]["y"]) == pytest.approx(14, abs=1)
        assert page.locator("img, b, [data-view=performance], #what-if").count() == 0
        assert "Jane Roe" not in page.content()
        page.click("nav >> text=Cohort")
        assert f"\n'{MARKUP}," in download_file(page, page.locator("#save-csv")).read_text()


def test_a_phenotype_leads_to_its_patients(vae, unseen, start_viewer, open_page):
    is_fast, records = np.arange(70) % 3 == 0, unseen[:70]
    offsets = np.outer(is_fast, [0, 60, 0, 0, 3, 0])[records.get_record_indices()]
    page = open_page(
        f"{start_viewer(vae, replace(records, rows=records.rows + offsets))}#phenotypes"
    )
    page.locator(".card:has([data-figure=map-static])").get_by_text("Group 2: 24 patients").click()
    expect(page.locator("#selection-count")).to_have_text("24 of 70 records")
    assert sorted(list_ids(page)) == records.ids[is_fast].tolist()


def test_a_long_record_keeps_its_peaks_down_to_single_readings(
    vae, cohort, start_viewer, open_page, monkeypatch
):
    monkeypatch.setattr(summary, "MAX_RECORD_CELLS", 3000)
    monkeypatch.setattr(on_demand, "MAX_WINDOW_CELLS", 3000)
    rows, peak = np.tile(cohort.records.rows, (10, 1)), 123_457
    rows[peak, 0] = 199.25
    record = replace(
        cohort.records[0], rows=rows, lengths=np.array([len(rows)]), ids=np.array(["long"])
    )
    with pytest.warns(cotd.DataWarning) as caught:
        address = start_viewer(vae, record)
    assert any("come from the first 500 steps" in str(each.message) for each in caught)
    page = open_page(f"{address}#patient?id=long")
    expect(page.locator("#resolution-note")).to_contain_text("Zoom in to 21 days or less")
    for start, stop in ((0, len(rows)), (100_001, 140_000), (122_000, 126_000)):
        window = page.request.get(
            f"{address}records/0/window?start={start}&stop={stop}&channels=0"
        ).json()
        readings = np.array(window["channels"]["0"]["readings"], float)
        assert len(readings) <= on_demand.MAX_POINTS + 2
        covered = rows[window["start"] : window["stop"], 0]
        assert np.nanmax(readings) == 199.25
        assert np.nanmin(readings) == pytest.approx(np.nanmin(covered), abs=0.001)
    assert "200" in page.text_content("[data-channel='0']")  # the scale reaches the peak
    page.goto(f"{address}#patient?id=long&from={peak - 20}&to={peak + 20}")
    assert f"hour {peak}\nheart rate: 199.25 bpm" in hover_step(
        wait_for_chart(page, "long"), 0, peak
    )
    window = page.request.get(f"{address}records/0/window?start=900&stop=1000&channels=1").json()
    fitted = vae.decompose(record.head(1500)).fitted_rows[900:1000, 1]
    assert np.abs(window["channels"]["1"]["fit"] - fitted).mean() < 0.25 * vae.channel_noise_[1]
