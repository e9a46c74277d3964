import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from rhythm_families import FAMILIES as RHYTHMS
from sklearn.frozen import FrozenEstimator

import cotd

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolate_state_directory(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def public():
    if "COTD_DATA" not in os.environ:
        pytest.skip("COTD_DATA does not name the public data")
    return Path(os.environ["COTD_DATA"])


@pytest.fixture(scope="session")
def cohort():
    return cotd.simulate_icu(400, hours=48, seed=5)


@pytest.fixture(scope="session")
def train(cohort):
    return cohort.records[:300]


@pytest.fixture(scope="session")
def unseen(cohort):
    return cohort.records[300:]


@pytest.fixture(scope="session")
def classifier(train):
    return cotd.CoTDClassifier().fit(train)


@pytest.fixture(scope="session")
def vae(classifier):
    return classifier.vae_


@pytest.fixture(scope="session")
def rhythmic_vae():
    return cotd.CoTDVAE(settings={"steps": 80}).fit(
        RHYTHMS["hourly"].simulate_cohort(60, 2).records
    )


@pytest.fixture(scope="session")
def rhythmic_cohort():
    return RHYTHMS["hourly"].simulate_cohort(50, 3)


@pytest.fixture(scope="session")
def rhythmic_parts(rhythmic_vae, rhythmic_cohort):
    return rhythmic_vae.decompose(rhythmic_cohort.records)


@pytest.fixture(scope="session")
def rough_values():
    """Pink noise, which is scale-free as vital signs are."""
    white = np.random.default_rng(0).normal(size=(100, 2, 256))
    return np.fft.irfft(np.fft.rfft(white) / np.sqrt(np.arange(1, 130)))[..., :48]


@pytest.fixture(scope="session")
def rough_vae(rough_values):
    records = cotd.Records.from_array(rough_values, step="1h")
    return cotd.CoTDVAE(settings={"steps": 30}).fit(records)


@pytest.fixture(scope="session")
def step_classifier(vae, train):
    """Predicts at each step whether the heart rate is over 95."""
    table = train[:20].to_frame().query("channel == 'heart rate'")
    labels = table[["id", "time"]].assign(fast=table["value"] > 95)
    return cotd.CoTDClassifier(FrozenEstimator(vae)).fit(train[:20], labels)


@pytest.fixture(scope="session")
def paper_classifier(train):
    return cotd.CoTDClassifier(cotd.CoTDVAE("paper", settings={"steps": 60})).fit(train)


@pytest.fixture(params=["classifier", "paper_classifier"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def quick():
    """A first stage that trains for a few steps, for tests that are not about accuracy."""
    return lambda preset="default", steps=4, **options: cotd.CoTDVAE(
        preset, settings={"steps": steps}, **options
    )


@pytest.fixture
def write(tmp_path):
    def write_file(text, name="data.csv", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(encoding))
        return path

    return write_file
