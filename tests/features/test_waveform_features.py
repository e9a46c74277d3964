"""The waveform features of ragged batches, against NumPy on each record alone."""

import numpy as np
import pytest
import torch

from cotd.features.cross_correlation import compute_correlation_features, list_correlation_features
from cotd.features.description import PARTS, Signals
from cotd.features.interval_quantiles import compute_quantile_features, list_quantile_features
from cotd.features.partial_correlation import (
    DELAYS,
    compute_partial_features,
    list_partial_features,
)

LENGTHS = [41, 25, 1, 0]


@pytest.fixture
def signals():
    lengths = torch.tensor(LENGTHS)
    arrays = torch.from_numpy(np.random.default_rng(0).normal(size=(3, 4, 2, 41)))
    return Signals(
        *arrays.masked_fill(torch.arange(41) >= lengths[:, None, None], torch.nan), lengths
    )


@pytest.mark.parametrize("case", [0, 1])
def test_lagged_correlations_and_band_moments(signals, case):
    values = compute_correlation_features(signals, [0, 1])
    found = dict(zip(map(str, list_correlation_features(["a", "b"])), values[case], strict=True))
    event = signals.event[case, :, : LENGTHS[case]].numpy()
    centred = event - event.mean(1, keepdims=True)
    a, b = centred / centred.std(1, keepdims=True)
    detail = np.convolve(centred[1], [-0.25, 0.5, -0.25], "same")
    expected = {
        "correlation[a,b]": np.corrcoef(event)[0, 1],
        "lag4[b,a]": b[:-4] @ a[4:] / len(a),
        "coskew[a,b]": np.arcsinh(np.mean(a**2 * b)),
        "band0_kurtosis[b]": np.log1p(np.mean(detail**4) / np.mean(detail**2) ** 2),
    }
    assert {name: found[f"event.texture.{name}"] for name in expected} == pytest.approx(
        expected, abs=1e-4
    )
    assert np.isfinite(values).all()


@pytest.mark.parametrize("case", [0, 1])
def test_quantiles_are_sums_of_their_terms(signals, case):
    values, terms = compute_quantile_features(signals, [1])
    found = dict(zip(map(str, list_quantile_features(["b"])), values[case], strict=True))
    length = LENGTHS[case]
    height = (signals.values - signals.curve.nanmean(2, keepdim=True))[case, 1, :length].numpy()
    padded = np.pad(height, 1, mode="edge")
    assert found["sum.texture.height_1of1_q50[b]"] == pytest.approx(np.median(height))
    slope = (padded[2:] - padded[:-2])[length // 2 :]
    assert found["sum.texture.slope0_2of2_q100[b]"] == pytest.approx(slope.max())
    assert terms.sum(2) == pytest.approx(values)
    assert not values[3].any()


@pytest.mark.parametrize("case", [0, 1])
def test_partial_correlations_are_those_of_regression_residuals(signals, case):
    values, terms = compute_partial_features(signals, [0, 1])
    found = dict(zip(map(str, list_partial_features(["a", "b"])), values[case], strict=True))
    series, count = signals.values[case].numpy(), LENGTHS[case] - DELAYS[-1]
    delayed = np.vstack([series[:, delay : delay + count] for delay in DELAYS]).T
    others = np.c_[np.delete(delayed, [0, 3], 1), np.ones(count)]
    residuals = delayed[:, [0, 3]] - others @ np.linalg.lstsq(others, delayed[:, [0, 3]])[0]
    expected = np.corrcoef(residuals.T)[0, 1]
    assert found["sum.texture.partial0_2[a,b]"] == pytest.approx(expected, abs=1e-4)
    assert np.isfinite(terms).all()
    assert not values[3].any()


def test_a_partial_correlation_belongs_to_the_part_that_varies(signals):
    only_events = Signals(signals.event, 0 * signals.curve, signals.event, signals.lengths)
    values, terms = compute_partial_features(only_events, [0, 1])
    assert terms[:2, :, PARTS.index("event")] == pytest.approx(values[:2], abs=1e-4)
