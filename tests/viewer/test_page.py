"""The shared page, in a real browser, as a report and as a viewer."""

import re
from xml.etree import ElementTree

import pandas as pd
import pytest
from browsing import (
    assert_fits_width,
    download_file,
    get_range,
    hover_step,
    list_ids,
    open_patient,
    wait_for_chart,
    wait_for_figure,
)
from playwright.sync_api import expect

import cotd

ID, PRESSURE, SPO2 = "sim-0706", 1, 3


@pytest.fixture(scope="module")
def risks(classifier, stays):
    frame = classifier.predict_frame(stays).assign(label=stays.labels).join(stays.covariates)
    return frame.sort_values("p_1", ascending=False).set_index("id")


@pytest.fixture(scope="module")
def events(vae, stays):
    return vae.events(stays[ID])


def test_the_cohort_is_filtered_sorted_and_saved(open_page, address, risks):
    page = open_page(address)
    assert list_ids(page) == risks.index[:25].tolist()
    expect(page.locator(".top-reasons").first.locator(".raises, .lowers")).to_have_count(3)
    page.get_by_role("button", name="Next").click()
    assert list_ids(page) == risks.index[25:].tolist()
    page.fill("[name=min-score]", "3")
    page.select_option("[name=is-outcome]", "no")
    page.click("text=More filters")
    page.fill("[name=max-covariate-0]", "75")
    page.select_option("[name=is-covariate-1]", "F")
    page.get_by_role("button", name="age", exact=True).click()
    expected = risks.query("p_1 >= 0.03 and label == 0 and age <= 75 and sex == 'F'")
    expected = expected.sort_values("age", ascending=False)
    page.reload()
    assert list_ids(page) == expected.index.tolist() != []
    saved = pd.read_csv(download_file(page, page.locator("#save-csv")), index_col="id")
    assert saved.index.tolist() == expected.index.tolist()
    assert saved["Risk of death (%)"].tolist() == pytest.approx(100 * expected["p_1"], abs=0.01)
    page.locator("#cohort-table tbody tr").first.click()
    wait_for_chart(page, expected.index[0]).get_by_role("link", name="Next").click()
    wait_for_chart(page, expected.index[1])


def test_a_reason_is_in_words_and_a_click_shows_it(open_page, address, risks, events):
    page = open_patient(open_page, address, ID, "&channels=0")
    assert f"Risk of death\n\n{risks['p_1'][ID]:.1%}" in page.inner_text("#prediction")
    expect(page.locator("#reasons")).to_be_in_viewport(ratio=1)
    dip = events.loc[events.query("channel == 'mean pressure'")["size"].idxmin()]
    hours = dip["end"] - dip["start"] + 1
    text = (
        f"mean pressure fell by {-dip['size']:.0f} mmHg for {hours} hours, from hour {dip['start']}"
    )
    page.get_by_role("button", name=text).click()
    highlight = page.locator(f"[data-channel='{PRESSURE}'] [data-layer=highlight]")
    expect(highlight).to_be_in_viewport()
    start, stop = get_range(page)
    assert start <= dip["start"] < dip["end"] < stop
    page.reload()
    expect(highlight).to_be_visible()
    assert get_range(page) == (start, stop)
    page.click("#channel-picker summary")
    page.get_by_label("SpO2", exact=True).check()
    expect(page.locator("[data-channel]")).to_have_count(3)


def test_an_event_shows_its_start_end_size_and_unit_under_a_time_axis(open_page, address, events):
    page = open_patient(open_page, address, ID)
    dip = events.query("channel == 'mean pressure'").iloc[-1]
    size = f"\N{MINUS SIGN}{-dip['size']:.3g} mmHg"
    assert f"{size}\nfrom hour {dip['start']} to hour {dip['end']}" in hover_step(
        page, PRESSURE, dip["peak"]
    )
    row = f"mean pressure\t{size}\thour {dip['start']}\thour {dip['end']}"
    assert row in page.inner_text("#event-table")
    page.locator("[data-channel]").last.evaluate("panel => panel.scrollIntoView()")
    expect(page.locator("[data-channel]").first).not_to_be_in_viewport()
    expect(page.locator("#time-axis")).to_be_in_viewport(ratio=1)
    assert page.inner_text("#time-title") == "Time (hours)"
    drawn, listed = page.evaluate(
        """() => [["[data-layer]", "layer"], ["#legend [aria-pressed=true]", "key"]].map(
            ([query, name]) => [...document.querySelectorAll(query)].map(e => e.dataset[name]))"""
    )
    assert set(drawn) == set(listed) >= {"readings", "trend", "transientMarkers", "fitInterval"}


def test_every_channel_that_an_event_moves_is_marked(open_page, address, stays, events):
    page = open_patient(open_page, address, ID)
    size = re.search(r"Event of type \d+: \N{MINUS SIGN}([\d.]+) %", hover_step(page, SPO2, 5))[1]
    assert float(size) == pytest.approx(5, abs=1)
    assert events.query("start <= 5 <= end")["channel"].nunique() > 2
    for name, count in events["channel"].value_counts().items():
        panel = page.locator(f"[data-channel='{stays.channels.index(name)}']")
        markers = panel.locator("[data-layer=transientMarkers] path").get_attribute("d")
        assert markers.count("M") == count


def test_hiding_the_trend_removes_only_that_line(open_page, address):
    page = open_patient(open_page, address, ID, "&to=40")
    script = "layers => layers.map(layer => [layer.dataset.layer, layer.innerHTML])"
    before = page.locator("[data-layer]").evaluate_all(script)
    page.get_by_role("button", name="+ trend").click()
    expect(page.locator("[data-layer=trend]")).to_have_count(0)
    assert page.locator("[data-layer]").evaluate_all(script) == [
        e for e in before if e[0] != "trend"
    ]


def swipe_up(page, locator):
    """Swipe up on `locator`, and wait until the page has scrolled."""
    locator.evaluate("element => element.scrollIntoView({block: 'center'})")
    box, before = locator.bounding_box(), page.evaluate("scrollY")
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    session = page.context.new_cdp_session(page)
    for name, distance in [("Start", 0), *(("Move", 20 * i) for i in range(1, 9)), ("End", None)]:
        points = [] if distance is None else [{"x": x, "y": y - distance}]
        session.send("Input.dispatchTouchEvent", {"type": f"touch{name}", "touchPoints": points})
    page.wait_for_function(f"() => scrollY > {before} + 80")


def test_a_swipe_on_a_chart_scrolls_a_phone(open_page, report_path):
    page = open_patient(open_page, report_path.as_uri(), ID, is_phone=True)
    before = get_range(page)
    swipe_up(page, page.locator("[data-channel]").first)
    assert get_range(page) == before
    assert_fits_width(page)
    for view in ("Cohort", "Phenotypes", "Event types", "Audit", "Data", "Performance"):
        page.locator("nav").get_by_text(view).click()
        expect(page.locator("nav [aria-current]")).to_have_text(view)
        assert_fits_width(page)
    swipe_up(page, wait_for_figure(page, "roc"))


def test_the_page_works_by_keyboard_and_zooms_by_dragging(open_page, address):
    page = open_page(address)
    for _ in range(page.locator("nav a").count() + 1):
        page.keyboard.press("Tab")
    page.keyboard.type(ID.upper())
    assert list_ids(page) == [ID]
    page.keyboard.press("Enter")
    total = get_range(wait_for_chart(page, ID))[1]
    expect(page.locator("#patient-id")).to_be_focused()
    for _ in range(50):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.id") == "panels":
            break
    size = round(0.4 * total)
    for key in ("+", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("#panels")).to_have_attribute("data-stop", str(total))
    expect(page.locator("#panels")).to_have_attribute("data-start", str(total - size))
    page.keyboard.press("0")
    expect(page.locator("#panels")).to_have_attribute("data-start", "0")
    hover_step(page, 0, 10)
    page.mouse.down()
    hover_step(page, 0, 29)
    page.mouse.up()
    expect(page.locator("#panels")).to_have_attribute("data-start", "10")
    assert get_range(page) == (10, 30)


def test_scores_and_audit_use_a_clinicians_words(open_page, viewer, classifier, stays):
    page = open_page(f"{viewer.url}#performance")
    assert (
        "Confusion matrix, at a risk of 50% or more"
        in wait_for_figure(page, "confusion").inner_text()
    )
    scores, expected = page.inner_text("#scores"), cotd.evaluate(classifier, stays)["value"]
    assert re.search(rf"AUROC.*\n.*good\s+{expected['auroc']:.3f}\t", scores)
    assert re.search(rf"Sensitivity\n.*\s+{expected['recall[1]']:.1%}\t", scores)
    assert re.search(rf"Specificity\n.*\s+{expected['recall[0]']:.1%}\t", scores)
    for value in page.locator("#scores strong").all_inner_texts():
        assert re.fullmatch(r"\d\.\d{3}|\d+\.\d%", value)
    text = page.text_content("main")
    assert "Risk of death" in text and "Good is 80% or more" in text
    assert re.findall(r"(?i)static|latent|macro|p\(1\)|\w+_\w+", text) == []


def test_figures_are_saved_and_lead_to_their_patients(open_page, viewer, vae, stays):
    page = open_patient(open_page, viewer.url, ID)
    svg = ElementTree.parse(download_file(page, page.locator("[data-save=svg]"))).getroot()
    assert {"SpO2 (%)", "+ trend"} <= set(svg.itertext())
    assert download_file(page, page.locator("[data-save=png]")).read_bytes()[:4] == b"\x89PNG"
    page.click("nav >> text=Event types")
    commonest = cotd.event_types(vae, stays).table.iloc[0]
    figure = wait_for_figure(page, f"type-{commonest['type']}")
    assert download_file(page, figure.get_by_text("PNG")).read_bytes()[:4] == b"\x89PNG"
    page.get_by_text("See the patients").first.click()
    count = round(commonest["share_of_records"] * len(stays))
    expect(page.locator("#selection-count")).to_have_text(f"{count} of 30 records")
    page.click("nav >> text=Phenotypes")
    point = wait_for_figure(page, "map-all").locator(".point").nth(7)
    point.hover(force=True)
    page.locator(".hovertext").wait_for()
    point.click(force=True)
    wait_for_chart(page, stays.ids[7])


def test_what_if_and_the_forecast_are_the_librarys(open_page, viewer, classifier, stays):
    page = open_patient(open_page, viewer.url, ID)
    page.select_option("[name=change]", "no-events")
    page.select_option("[name=changed]", label="in mean pressure")
    expected = cotd.what_if(classifier, stays[ID], "no-events", ["mean pressure"]).iloc[0]
    texts = [f"{expected[name]:.1%}" for name in ("p_1", "what_if_p_1")]
    expect(page.locator("#what-if .score")).to_have_text(texts)
    expect(page.locator("[data-layer=forecastInterval]")).to_have_count(6)
    length = stays[ID].lengths[0]
    forecast = classifier.vae_.forecast_values(stays[ID], get_range(page)[1] - int(length))
    assert f"forecast: {round(forecast['value'][0], 1):g} bpm" in hover_step(page, 0, length)
