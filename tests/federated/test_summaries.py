import numpy as np
import pytest

from cotd.errors import CotdError, FitError
from cotd.federated.credentials import Credentials, write_credentials
from cotd.federated.fixed_point import BASE, WIDE_DIGITS, decode_digits, encode_digits
from cotd.federated.summaries import (
    BIN_WIDTH,
    STANDARD_GRID,
    compute_histogram,
    estimate_scaling,
    find_quantiles,
    sum_powers,
    suppress_rare_values,
)


def test_digits_sum_numbers_of_any_size():
    values = np.random.default_rng(0).uniform(1, 2, (5, 7)) * [-1e-30, 1e-9, 0, 1, -8e3, 1e9, 1e40]
    digits = np.array([encode_digits(each, WIDE_DIGITS) for each in values])
    assert (np.abs(digits) < BASE).all() and not (digits % 1).any()
    assert np.allclose(decode_digits(digits.sum(0)), values.sum(0), rtol=1e-14, atol=0)


@pytest.mark.parametrize("value", [np.nan, -float(BASE)])
def test_a_number_out_of_range_is_an_error_and_is_not_clipped(value):
    with pytest.raises(FitError, match="not finite, or exceeds"):
        encode_digits(np.array([value]), 2)


def test_values_of_two_subjects_are_suppressed():
    rows, subjects = np.zeros((20, 3)), np.arange(20) // 2
    rows[:4, 0], rows[4:, 1], rows[:6, 2] = 7, np.nan, 7
    result = suppress_rare_values(rows, subjects)
    assert not result[:, 0].any() and np.isnan(result[:, 1]).all()
    assert np.array_equal(result[:, 2], rows[:, 2])


def test_a_histogram_has_the_quantiles_and_not_the_extremes():
    values, subjects = np.random.default_rng(0).normal(size=5000), np.arange(5000) // 10
    values[:20] = 9
    counts = compute_histogram(values, subjects)
    assert counts.sum() == 5000 and not counts[STANDARD_GRID > 4].any()
    quantiles = find_quantiles(counts, [0.1, 0.5], STANDARD_GRID)
    assert np.allclose(quantiles, np.quantile(values, [0.1, 0.5]), atol=BIN_WIDTH)


def test_scaling_keeps_constants_and_rare_ones_in_range():
    subjects, ones = np.arange(9000) // 10, np.arange(9000) % 1000 == 0
    assert estimate_scaling(sum_powers(np.full(9000, 37.1), subjects)) == pytest.approx(
        (37.1, 37.1)
    )
    assert estimate_scaling(sum_powers(np.full(9000, np.nan), subjects)) == (0, 1)
    assert estimate_scaling(sum_powers(ones * 1.0, subjects))[1] == pytest.approx(0.05, rel=0.01)


def test_a_site_gets_only_its_own_key(tmp_path):
    write_credentials(tmp_path, ["north", "south"], "127.0.0.1:9000")
    names = {path.name for path in (tmp_path / "north").iterdir()}
    assert names == {"ca.pem", "federation.json", "private.key"}
    assert (tmp_path / "north/private.key").stat().st_mode & 0o077 == 0
    with pytest.raises(CotdError, match="keys of 'north', not of the coordinator"):
        Credentials.load(tmp_path / "north", is_coordinator=True)
    with pytest.raises(CotdError, match="will not replace"):
        write_credentials(tmp_path, ["east", "west"], "127.0.0.1:9000")


@pytest.mark.parametrize(
    ("sites", "address", "expected"),
    [
        (["a"], "127.0.0.1:9000", "2 or more distinct"),
        (["a", "A"], "127.0.0.1:9000", "2 or more distinct"),
        (["a", "../b"], "127.0.0.1:9000", "use letters"),
        (["a", "b"], "127.0.0.1", "HOST:PORT"),
    ],
)
def test_invalid_sites_and_addresses_are_refused(tmp_path, sites, address, expected):
    with pytest.raises(CotdError, match=expected):
        write_credentials(tmp_path, sites, address)
    assert not any(tmp_path.iterdir())
