"""`cotd view`: its guards, its cache, and reasons on demand."""

import copy
import os
import webbrowser
from dataclasses import replace

import httpx
import numpy as np
import pandas as pd
import pytest

import cotd
from cotd.cli import main
from cotd.viewer import cache, server, summary
from cotd.viewer.on_demand import OnDemandPatients


def send_request(url, **options):
    return httpx.get(url, trust_env=False, **options)


def test_only_the_printed_address_on_loopback_gets_data(viewer):
    address, port = viewer.socket.getsockname()
    origin = f"http://127.0.0.1:{port}"
    assert address == "127.0.0.1" and len(viewer.token) >= 32
    response = send_request(viewer.url, headers={"Origin": origin})
    assert "sim-0706" in response.text and response.headers["cache-control"] == "no-store"
    assert "default-src 'none'" in response.headers["content-security-policy"]
    assert send_request(viewer.url, headers={"Host": f"localhost:{port}"}).status_code == 200
    refused = [
        send_request(f"{origin}/{path}")
        for path in ("", "records/0", "é/", f"{viewer.token[:-1]}/")
    ]
    headers = {"Host": f"other.test:{port}"}, {"Origin": "http://other.test"}, {"Origin": "null"}
    refused += [send_request(viewer.url, headers=each) for each in headers]
    assert [each.status_code for each in refused] == [403] * 7


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("docs", 404),
        ("assets/page.css", 404),
        ("records/30", 422),
        ("records/-1", 422),
        ("records/0/window?start=0&stop=9&channels=6", 422),
        ("records/0/window?start=500&stop=-9&channels=0", 200),
        ("records/0/what-if?change=other", 400),
        ("records/0/step?step=1", 400),
    ],
)
def test_invalid_requests(viewer, path, status):
    assert send_request(viewer.url + path).status_code == status


def test_a_busy_port_is_refused_before_any_file_is_read(viewer):
    with pytest.raises(SystemExit, match="cannot listen on port"):
        main(["view", "absent", "absent.csv", "--port", str(viewer.socket.getsockname()[1])])


def test_the_command_serves_and_caches(classifier, stays, tmp_path, monkeypatch, capsys):
    viewers, responses = [], []

    class RecordedViewer(server.Viewer):
        def __init__(self, port):
            super().__init__(port)
            viewers.append(self)

    def open_browser(url):
        try:
            responses.append([send_request(url, follow_redirects=True) for _ in range(2)])
        finally:
            viewers[-1].stop_server()

    def run_command(*flags):
        main(["view", "model", "store", "--labels", "labels.csv", *flags])
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(server, "Viewer", RecordedViewer)
    monkeypatch.setattr(webbrowser, "open", open_browser)
    classifier.save("model")
    cotd.write_store(stays[:4], "store")
    pd.DataFrame({"id": stays.ids[:4], "sepsis": [0, 1, 0, 1]}).to_csv("labels.csv", index=False)
    assert "one pass" in run_command("--no-cache") and not cache.get_cache_directory().exists()
    first_output, (entry,) = run_command(), cache.get_cache_directory().iterdir()
    assert (
        "one pass" in first_output and viewers[1].url in first_output and str(entry) in first_output
    )
    if os.name == "posix":
        assert [path.stat().st_mode & 0o777 for path in (entry.parent, entry)] == [0o700, 0o600]
    assert "one pass" not in run_command()
    pages, repeats = zip(*responses, strict=True)
    assert "Risk of sepsis" in pages[1].text and pages[1].text == pages[2].text
    assert [each.status_code for each in repeats] == [403] * 3  # the browser's address works once
    assert len({each.token for each in viewers}) == 3


def test_the_cache_key_changes_with_the_model_and_the_data(classifier, stays):
    rows, refitted = stays.rows.copy(), copy.copy(classifier)
    rows[-1, 0] = 81.5
    head = classifier.router_.main_head.add_bias(np.array([0, 0.1]))
    refitted.router_ = replace(classifier.router_, main_head=head)
    changes = [
        {},
        {"rows": rows},
        {"ids": stays.ids[::-1]},
        {"record_labels": 1 - stays.labels},
        {"durations": np.ones(30)},
        {"covariates": stays.covariates.assign(age=1)},
        {"clock": replace(stays.clock, starts=stays.clock.starts + 1)},
    ]
    keys = [cache.compute_cache_key(classifier, replace(stays, **each), "a") for each in changes]
    keys += [cache.compute_cache_key(model, stays, "a") for model in (refitted, classifier.vae_)]
    assert len({*keys, cache.compute_cache_key(classifier, stays, "b")}) == len(keys) + 1
    assert cache.compute_cache_key(classifier, stays[:], "a") == keys[0]


def test_the_cache_is_bounded_and_survives_damage(tmp_path):
    expected = summary.Summary({"ids": ["a"]}, "", {}, {})
    paths = [tmp_path / "entries" / f"{index}.npz" for index in range(cache.MAX_ENTRIES + 2)]
    for index, path in enumerate(paths):
        cache.load_or_summarize(path, lambda: expected)
        os.utime(path, (index, index))
    assert sorted(path.parent.iterdir()) == paths[2:]
    path.write_bytes(path.read_bytes()[:50])
    assert cache.load_or_summarize(path, lambda: expected) is expected
    assert cache.load_or_summarize(path, pytest.fail) == expected
    with pytest.warns(cotd.DataWarning, match="not cached"):
        assert cache.load_or_summarize(path / "within-a-file.npz", lambda: expected) is expected


@pytest.mark.filterwarnings("ignore:1 record .* had no values")
@pytest.mark.parametrize("name", ["classifier", "step_classifier", "vae"])
def test_reasons_on_demand_are_those_of_the_pass(request, name, stays):
    model, records = request.getfixturevalue(name), replace(stays[:5], record_labels=None)
    lengths = np.append(records.lengths[:4], 0)
    records = replace(records, rows=records.rows[: lengths.sum()], lengths=lengths)
    complete, _ = summary.summarize_cohort(model, records, None, "outcome", explain_all=True)
    patients = OnDemandPatients(model, records, replace(complete, reasons={}))
    patients.list_top_reasons([3, 0, 1])
    for index in range(4):
        texts = [reason["text"] for reason in patients.get_patient(index)["reasons"]]
        assert texts == [reason["text"] for reason in complete.reasons[str(index)]] != []
    assert patients.get_patient(4)["measured"] == []
    assert patients.get_window(4, 0, 1, [])["events"] is None
