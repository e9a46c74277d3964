import pytest
from treatment_families import EffectFamily

import cotd


@pytest.fixture(scope="session")
def pressure_vae():
    records = EffectFamily().simulate_cohort(60, seed=1000)[0]
    return cotd.CoTDVAE(periods=(), settings={"steps": 10, "shifts": False}).fit(records)
