"""Equations 4 to 8, against values worked out by hand or by plain loops."""

import math
import statistics

import pytest
import torch

import cotd
from cotd.model.paper import losses

SQUARES = torch.tensor([[[0.0, 1, 4, 9], [2, 2, 2, 0]]])
WHOLE = torch.ones(1, 4, dtype=torch.bool)


def test_equation_4():
    # Differences 1, 3, 5 and 0, 0, -2, over d(L - 1) = 6.
    assert losses.compute_roughness(SQUARES, WHOLE, 1) == pytest.approx(39 / 6)


def test_equation_5():
    # Second differences 2, 2 and 0, -2, over d(L - 2) = 4.
    assert losses.compute_roughness(SQUARES, WHOLE, 2) == pytest.approx(12 / 4)


def test_equation_6():
    assert losses.compute_smoothness(SQUARES, WHOLE) == pytest.approx(6.5 + 0.5 * 3)


def test_equation_7():
    rows = [[0.0, -3, 1, 0], [2, 2, -2, 2], [0, 0, 0, 8]]
    l1 = (4 + 8 + 8) / 12
    contrast = -statistics.mean(statistics.stdev(step) for step in zip(*rows, strict=True))
    peak = -(3 / 1 + 2 / 2 + 8 / 2) / 3
    expected = l1 + 0.2 * contrast + 0.2 * peak
    assert losses.compute_sparsity(torch.tensor([rows]), WHOLE) == pytest.approx(expected, rel=1e-5)


def test_kl_from_the_standard_normal():
    kl = losses.compute_kl(torch.tensor(1.5), torch.tensor(math.log(4)))
    assert kl == pytest.approx(math.log(1 / 2) + (4 + 1.5**2) / 2 - 1 / 2)


def test_equation_8():
    values = {
        "kl_static": 2.0,
        "kl_trend": 3.0,
        "kl_event": 5.0,
        "smoothness": 7.0,
        "sparsity": -1.0,
    }
    weights = losses.LearnedWeights()
    terms = {name: torch.tensor(value) for name, value in values.items()}
    assert weights(torch.tensor(0.5), terms)["total"].item() == pytest.approx(
        0.5 + 0.1 + 0.7 - 0.01
    )
    weights.log_ratio.data[3] = math.log(2)
    result = weights(torch.tensor(0.5), terms)
    assert result["barrier"].item() == pytest.approx(0.1 * ((4 + 1 / 4) / 2 - 1))
    assert (result["total"] - result["barrier"]).item() == pytest.approx(0.5 + 0.1 + 1.4 - 0.01)


@pytest.mark.parametrize("term", [losses.compute_smoothness, losses.compute_sparsity])
def test_padding_adds_nothing(term):
    padded = torch.cat([SQUARES, torch.full((1, 2, 3), 99.0)], -1)
    assert term(padded, torch.arange(7)[None] < 4) == pytest.approx(term(SQUARES, WHOLE))


@pytest.mark.parametrize(("term", "ratio"), [(7.5, 0.5), (0.0, 1.0), (-1.875, 2.0)])
def test_weights_settle_at_their_fixed_point(term, ratio):
    weights = losses.LearnedWeights()
    optimiser = torch.optim.Adam(weights.parameters(), 0.02)
    for _ in range(300):
        optimiser.zero_grad()
        weights(torch.tensor(1.0), dict.fromkeys(losses.START_WEIGHTS, torch.tensor(term)))[
            "total"
        ].backward()
        optimiser.step()
    assert weights.log_ratio.exp().tolist() == pytest.approx([ratio] * 5, rel=1e-3)


@pytest.mark.parametrize("kind", ["cnn", "rnn"])
def test_each_architecture_learns_and_ignores_its_batch(kind, train, unseen):
    settings = {
        "static_encoder": kind,
        "decoder": kind,
        "steps": 80,
        "width": 24,
        "learning_rate": 0.005,
    }
    vae = cotd.CoTDVAE("paper", settings=settings).fit(train)
    history = vae.history_
    assert history["reconstruction"].iloc[-1] < 0.7 * history["reconstruction"].iloc[0]
    assert set(losses.START_WEIGHTS) | {"validation"} <= set(history)
    short = int(unseen.lengths.argmin())
    alone, together = vae.reconstruct(unseen[short])[0], vae.reconstruct(unseen)[short]
    assert alone == pytest.approx(together, abs=1e-3, nan_ok=True)
    assert vae.transform(unseen[short])[0] == pytest.approx(vae.transform(unseen)[short], abs=1e-4)


def test_the_paper_preset_has_latents_but_no_parts(paper_classifier, unseen):
    vae = paper_classifier.vae_
    static, trend, event = vae.encode(unseen)
    assert static.mean.shape == (100, 16)
    assert trend.std.shape == event.mean.shape == (100, 16, 48)
    assert paper_classifier.router_.main_head.forest is not None
    for verb in (vae.decompose, vae.events):
        with pytest.raises(cotd.ModelError, match="preset='default'"):
            verb(unseen)
