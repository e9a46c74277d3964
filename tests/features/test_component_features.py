"""Features of shifts, rhythms and the trend's outlook."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cotd
from cotd.features.components import compute_rhythm_features, compute_shift_features


def compute_feature_frame(vae, X):
    return pd.DataFrame(vae.transform(X), columns=vae.get_feature_names_out())


def test_shift_features_follow_their_definitions():
    shift, lengths = np.array([[0], [0], [2], [2.0]]), np.array([0, 4, 0])
    actual = compute_shift_features(shift, shift + np.array([[3], [-3], [3], [-3]]), lengths)
    assert_allclose(actual, [[0, 0, 0, 0], [2, 1, 1, 3], [0, 0, 0, 0]])


@pytest.mark.parametrize("first_step", [0, 7])
def test_a_rhythms_phase_is_that_of_the_wall_clock(first_step):
    wave = 3 * np.sin(2 * np.pi * (first_step + np.arange(48)) / 24)[:, None]
    actual = compute_rhythm_features(wave, wave, np.array([48]), [24], np.array([first_step]))
    assert_allclose(actual, [[3 / 2**0.5, 0, 3, 0, 3]], atol=1e-9)


def test_parts_give_the_same_features_as_their_records(rhythmic_vae, rhythmic_parts):
    expected = compute_feature_frame(rhythmic_vae, rhythmic_parts.records)
    assert expected.filter(like="rhythm0_amplitude").std().item() > 0
    assert_allclose(rhythmic_vae.transform(rhythmic_parts), expected, atol=1e-4)


def test_the_outlook_follows_a_rise_and_is_less_certain_with_gaps(vae, unseen):
    values = np.repeat(unseen[np.argmax(unseen.lengths)].head(48).to_array(), 3, axis=0)
    values[1, 0] += np.linspace(0, 30, 48)
    values[2, 0, 24:] = np.nan
    features = compute_feature_frame(vae, cotd.Records.from_array(values, lengths=[48] * 3))
    plain, rising, gappy = (row for _, row in features.filter(like="[heart rate]").iterrows())
    assert rising["trend.forecast[heart rate]"] > plain["trend.forecast[heart rate]"] + 0.3
    for name in ("static.uncertainty[heart rate]", "trend.forecast_uncertainty[heart rate]"):
        assert gappy[name] > 1.2 * plain[name]
