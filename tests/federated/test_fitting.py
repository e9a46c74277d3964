"""Whole fits in one process, through the real apps and SecAgg+."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from flwr.app import Message
from flwr.common import bytes_to_ndarray
from flwr.common.serde import message_to_proto
from local_federation import build_federation
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import roc_auc_score

import cotd
from cotd._utils.checkpoint_store import CheckpointStore
from cotd.errors import CotdError, FitError
from cotd.federated import client_app
from cotd.federated.aggregation import MODULUS
from cotd.federated.fitting import fit_across_sites

OUTLIER, RARE_DOSE, OLDEST = 131.4159, 271.828, 117.0
UNITS = {"pulse": "bpm"}


def simulate_site(seed, count=60, task="classification"):
    """The label follows the level of pulse. Ids and notes hold words that must stay at the site."""
    rng = np.random.default_rng(seed)
    levels = rng.normal(size=count)
    pulse = 80 + seed % 3 + 8 * levels[:, None] + 2 * rng.normal(size=(count, 12))
    values = np.stack([pulse, 1e-6 * (5 + rng.normal(size=(count, 12)))], 1)
    values[rng.random(values.shape) < 0.1] = np.nan
    noisy = levels + 0.3 * rng.normal(size=count)
    covariates = {"age": rng.uniform(30, 80, count), "ward": rng.choice(["east", "west"], count)}
    covariates["ward"] = ["Private Name", *covariates["ward"][1:]]
    return cotd.Records.from_array(
        values,
        channels=["pulse", "trace"],
        ids=[f"patient-{seed}-{index}" for index in range(count)],
        covariates=covariates,
        lengths=np.full(count, 12),
        step="1h",
        units=UNITS,
        labels={"classification": noisy > 0.5, "regression": 1e4 + 500 * noisy}.get(task),
    )


def fit_sites(federation, checkpoint=None, round_count=2):
    vae = cotd.CoTDVAE(settings={"steps": 2, "shifts": False})
    return fit_across_sites(federation, vae, round_count, checkpoint or CheckpointStore())


def save_and_load(model, tmp_path):
    model.save(tmp_path / "model")
    return cotd.load(tmp_path / "model")


@pytest.fixture(scope="module")
def cohorts():
    cohorts = {name: simulate_site(seed) for seed, name in enumerate(["north", "south", "west"])}
    cohorts["north"].rows[5, 0] = OUTLIER
    cohorts["north"].covariates.loc[3, "age"] = OLDEST
    return cohorts


@pytest.fixture(scope="module")
def federation(cohorts):
    return build_federation(cohorts)


@pytest.fixture(scope="module")
def model(federation):
    return fit_sites(federation)


def test_the_result_is_an_ordinary_model(model, cohorts, tmp_path):
    loaded, new = save_and_load(model, tmp_path), simulate_site(7, 200)
    scores = loaded.decision_function(new)
    assert np.array_equal(scores, model.decision_function(new))
    own = cotd.CoTDClassifier(FrozenEstimator(model.vae_)).fit(cohorts["north"])
    auroc, own_auroc = (roc_auc_score(new.labels, s) for s in (scores, own.decision_function(new)))
    assert auroc > max(0.9, own_auroc - 0.01)
    assert loaded.predict_proba(new)[:, 1].mean() == pytest.approx(new.labels.mean(), abs=0.1)
    reasons = loaded.explain(new[:5]).groupby("id", sort=False)["contribution"].sum()
    assert np.allclose(reasons, scores[:5], atol=1e-4)
    assert roc_auc_score(new.labels, loaded.decision_function(new.head(5))) > 0.85
    assert np.isfinite(loaded.vae_.impute(new[:5])).all()
    assert loaded.vae_.forecast_values(new[:5], "2h")["value"].notna().all()
    assert loaded.adapt(new[:60]).predict(new[:5]).shape == (5,)


def test_scaling_is_that_of_the_pooled_values_whatever_their_size(model, cohorts):
    rows = np.vstack([each.rows for each in cohorts.values()])
    assert np.allclose(model.vae_.channel_means_, np.nanmean(rows, 0), rtol=1e-9, atol=0)
    assert np.allclose(model.vae_.channel_scales_, np.nanstd(rows, 0), rtol=1e-6, atol=0)


def test_every_message_is_a_description_a_key_or_a_masked_vector(model, federation):
    protocol_keys = {"pk1", "pk2", "dsts", "ctxts", "masked_params", "nids", "shares"}
    masked = []
    for request, reply in federation.grid.log:
        for message in (request, reply):
            content = message_to_proto(message).SerializeToString().lower()
            assert b"patient-" not in content and b"private name" not in content
        records = reply.content
        if request.metadata.message_type == "query.describe":
            description = json.loads(records["reply"]["json"])
            assert list(records) == ["reply"] and len(description.pop("digest")) == 12
            assert description.pop("version") and description == {
                "task": "classification",
                "schema": {
                    "channels": ["pulse", "trace"],
                    "step": "1h",
                    "units": UNITS,
                    "options": None,
                },
                "by_step": False,
                "classes": [False, True],
                "horizon": None,
                "numeric": ["age"],
                "categories": {"ward": ["east", "west"]},
            }
            continue
        payload = records["secaggplus_configs"]
        assert set(payload) <= protocol_keys
        if "masked_params" not in payload:
            assert list(records) == ["secaggplus_configs"]
            continue
        others = {name: dict(each) for name, each in records.items() if each is not payload}
        shapes = json.loads(others["fitres.metrics"].pop("shapes"))
        assert others == {
            "fitres.metrics": {},
            "fitres.num_examples": {"num_examples": 1},
            "fitres.parameters": {},
            "fitres.status": {"code": 0, "message": ""},
        }
        assert not {60, 720} & {size for shape in shapes.values() for size in shape}
        masked.append(bytes_to_ndarray(payload["masked_params"][1]).ravel() / MODULUS)
    assert len(masked) == 3 * federation.sum_count
    # An unmasked digit is under 2**-18 on this scale.
    assert all(abs(each.mean() - 0.5) < 2 / len(each) ** 0.5 for each in masked)


def test_the_model_holds_no_extreme_value_and_no_index(model, cohorts):
    vae, pulse = model.vae_, np.concatenate([each.rows[:, 0] for each in cohorts.values()])
    maximum = vae.scaling_.restore_values(vae.preset_.network.links.maximum.numpy())[0]
    assert 90 < maximum < np.sort(pulse[pulse < OUTLIER])[-1]
    assert not np.isin(vae.reference_.quantiles, pulse[~np.isnan(pulse)]).any()
    assert model.covariates_.categories == {"ward": ["east", "west"]}
    assert not len(model.training_index_.record_hashes) + len(model.training_index_.subject_hashes)


def test_an_interrupted_fit_resumes(model, federation, cohorts, tmp_path, monkeypatch):
    def raise_error(request):
        raise ValueError("record 'patient-0-3' is invalid")

    with (
        monkeypatch.context() as patch,
        pytest.raises(FitError, match=r"site '\w+' failed") as info,
    ):
        patch.setitem(client_app.FUNCTIONS, "sum_type_use", raise_error)
        fit_sites(build_federation(cohorts), cotd.Checkpoint(tmp_path))
    assert "patient" not in str(info.value)
    changed = build_federation(cohorts | {"west": simulate_site(9)})
    with pytest.raises(CotdError, match="from other data"):
        fit_sites(changed, cotd.Checkpoint(tmp_path, resume=True))
    restarted, new = build_federation(cohorts), simulate_site(7)
    resumed = fit_sites(restarted, cotd.Checkpoint(tmp_path, resume=True))
    assert np.array_equal(resumed.decision_function(new), model.decision_function(new))
    assert len(restarted.grid.log) == len(federation.grid.log) - 5 * 4 * 3  # sums, stages, sites


def test_a_silent_site_ends_the_fit_by_name(cohorts):
    federation = build_federation(cohorts, timeout=0)
    federation.report = lambda line: federation.grid.silent.add(11)
    with pytest.raises(FitError, match="no reply from 'south' within"):
        fit_sites(federation)


def test_terms_are_refused_without_masking(model, federation):
    request = next(each for each, reply in federation.grid.log if "fitins.config" in each.content)
    grid = type(federation.grid)({10: None})
    (reply,) = grid.pull_messages(
        list(grid.push_messages([Message(request.content, 10, "train.default")]))
    )
    assert reply.has_error() and reply.error.reason.startswith("ValueError")


def test_regression_has_calibrated_intervals(tmp_path):
    cohorts = {str(seed): simulate_site(seed, 100, "regression") for seed in range(2)}
    model = save_and_load(fit_sites(build_federation(cohorts), round_count=1), tmp_path)
    new = simulate_site(1, 400, "regression")
    lower, upper = model.predict_interval(new)
    assert model.score(new) > 0.75
    assert np.mean((lower <= new.labels) & (new.labels <= upper)) == pytest.approx(0.9, abs=0.06)


def simulate_onsets(seed, count):
    records = simulate_site(seed, count, None)
    labels = (np.arange(count)[:, None] % 4 == 0) & (np.arange(12) >= 1)
    records.rows[:, 0] += 60 * labels.ravel()
    return replace(
        records, step_labels=labels.ravel().astype(int), covariates=pd.DataFrame(index=range(count))
    )


def test_an_early_warning_gets_a_threshold(tmp_path):
    cohorts = {str(seed): simulate_onsets(seed, 40) for seed in range(2)}
    model = save_and_load(fit_sites(build_federation(cohorts), round_count=1), tmp_path)
    new = simulate_onsets(4, 40)
    alarms, is_positive = model.predict(new), new.step_labels == 1
    assert roc_auc_score(is_positive, model.decision_function(new)) > 0.95
    assert alarms[is_positive].mean() > 0.9 and alarms[~is_positive].mean() < 0.5
    assert len(model.explain(new[:1])["time"].unique()) == 12


def test_sites_without_labels_fit_the_first_stage_and_find_a_rhythm():
    def simulate_days(seed):
        rng = np.random.default_rng(seed)
        values = np.sin(2 * np.pi * np.arange(96) / 24 + rng.normal(size=(20, 1)))
        return cotd.Records.from_array(values + 0.3 * rng.normal(size=values.shape), step="1h")

    federation = build_federation({"a": simulate_days(0), "b": simulate_days(1)})
    vae = fit_across_sites(federation, cotd.CoTDVAE(settings={"steps": 1}), 1, CheckpointStore())
    assert vae.periods_ == [pd.Timedelta("24h")]
    assert vae.decompose(simulate_days(2)[:3]).periodic.std() > 0.4


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda r: {"channels": ["pulse", "other"]}, "channel 'trace' is absent at 'west', but"),
        (lambda r: {"units": {"pulse": "Hz"}}, "unit of channel 'pulse' is hz at 'west', but bpm"),
        (lambda r: {"clock": replace(r.clock, step=pd.Timedelta("2h"))}, "step is 2h at 'west'"),
        (lambda r: {"record_labels": None}, "task is none at 'west'"),
        (lambda r: {"record_labels": 1 + r.record_labels}, "classes is 1, 2 at 'west'"),
        (lambda r: {"covariates": r.covariates[["ward"]]}, "covariate 'age' is absent at 'west'"),
    ],
)
def test_a_mismatched_site_is_refused_before_any_sum(cohorts, change, expected):
    west = replace(cohorts["west"], **change(cohorts["west"]))
    federation = build_federation(cohorts | {"west": west})
    with pytest.raises(cotd.DataError, match=expected):
        fit_sites(federation)
    assert federation.sum_count == 0


def test_what_cannot_be_federated_is_refused_by_name(cohorts):
    north = cohorts["north"]
    with pytest.raises(CotdError, match="survival task"):
        build_federation({"north": replace(north, durations=np.ones(60))})
    with pytest.raises(CotdError, match="preset 'paper'"):
        fit_across_sites(build_federation(cohorts), cotd.CoTDVAE("paper"), 1, CheckpointStore())
    with pytest.raises(CotdError, match="subjects is 19; a site needs at least 20"):
        build_federation({"north": north[:19]})
    with pytest.raises(CotdError, match="class True is 2"):
        build_federation({"north": replace(north, record_labels=np.arange(60) < 2)})


def test_a_channel_of_one_subject_is_withheld(cohorts):
    rows = cohorts["north"].rows.copy()
    rows[12:, 1], rows[:12, 1] = np.nan, RARE_DOSE
    with pytest.warns(cotd.DataWarning, match="withheld the values of 'trace'"):
        site = client_app.Site(replace(cohorts["north"], rows=rows))
    assert np.isnan(site.records.rows[:, 1]).all() and rows[0, 1] == RARE_DOSE
