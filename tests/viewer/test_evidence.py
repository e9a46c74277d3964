"""The words for one part of one channel."""

from dataclasses import replace

import numpy as np
import pytest

from cotd.viewer.evidence import Describer, EventRow
from cotd.viewer.evidence_sources import iterate_step_evidence

PRESSURE, PLATELETS = 1, 5


@pytest.fixture(scope="module")
def describer(stays):
    return Describer(stays, np.full(6, 80.0), np.ones(6))


@pytest.fixture(scope="module")
def evidence(vae, unseen):
    """Of hour 40 of a second record, whose last platelet count was at hour 3."""
    records = unseen[unseen.lengths == 48][:2]
    rows = records.rows.copy()
    rows[48:, [PRESSURE, PLATELETS]] = np.nan
    rows[[49, 51, 93], PLATELETS] = 300, 142, 90
    stream = vae.open_stream(replace(records, rows=rows))
    return next(iterate_step_evidence(vae, stream, np.array([88])))


def test_a_reading_before_the_window_is_not_called_absent(describer, evidence):
    assert evidence.steps.start > 3
    text = describer.describe_part(evidence, "observed", PLATELETS).text
    assert text == "platelets had not been measured for 37 hours"
    text = describer.describe_part(evidence, "observed", PRESSURE).text
    assert text == "there was no reading of mean pressure"


def test_a_baseline_and_a_shift_have_a_direction(describer, evidence):
    shift = EventRow(0, 35, 40, -12.0, "shift")
    evidence = replace(evidence, curve=np.full_like(evidence.curve, 117), events=[shift])
    assert describer.describe_part(evidence, "static", 0)[:2] == (
        "high heart rate",
        "heart rate had a baseline of 117 bpm, above the training mean of 80",
    )
    assert describer.describe_part(evidence, "event", 0)[:2] == (
        "heart rate shift down",
        "heart rate fell by 12 bpm and stayed there",
    )
