"""Reading and operating the viewer's page in a browser."""

from urllib.parse import quote

from playwright.sync_api import expect

expect.set_options(timeout=30_000)


def wait_for_chart(page, record_id):
    """Wait until the record's parts are drawn, and nothing more is pending."""
    expect(page.locator("#panels")).to_have_attribute("data-id", record_id)
    page.locator("#panels [data-layer=trend]").first.wait_for(state="attached")
    expect(page.locator("#panels")).to_have_attribute("aria-busy", "false")
    return page


def open_patient(open_page, address, record_id, query="", is_phone=False):
    page = open_page(f"{address}#patient?id={quote(record_id, safe='')}{query}", is_phone)
    return wait_for_chart(page, record_id)


def get_range(page):
    return tuple(int(page.get_attribute("#panels", f"data-{key}")) for key in ("start", "stop"))


def list_ids(page):
    return page.locator("#cohort-table tbody a").all_inner_texts()


def hover_step(page, channel, step):
    """Move the mouse to `step` in a channel's panel, and return the tooltip's text."""
    panel = page.locator(f"[data-channel='{channel}']")
    panel.scroll_into_view_if_needed()
    box, (start, stop) = panel.bounding_box(), get_range(page)
    left, width = (float(panel.locator("svg").get_attribute(name)) for name in ("x", "width"))
    page.mouse.move(box["x"] + left + width * (step + 0.5 - start) / (stop - start), box["y"] + 60)
    return page.inner_text("#tooltip")


def wait_for_figure(page, name):
    figure = page.locator(f"[data-figure={name}]")
    figure.scroll_into_view_if_needed()
    figure.locator(".cartesianlayer .trace, .hm").first.wait_for(state="attached")
    return figure


def download_file(page, locator):
    with page.expect_download() as download:
        locator.click()
    return download.value.path()


def assert_fits_width(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
