"""Loading a saved model."""

from pathlib import Path

from cotd.estimators.classifier import CoTDClassifier
from cotd.estimators.predictor import Predictor
from cotd.estimators.regressor import CoTDRegressor
from cotd.estimators.survival import CoTDSurvival
from cotd.estimators.vae import CoTDVAE
from cotd.persistence.model_directory import read_model_directory
from cotd.persistence.training_index import get_index_path, read_training_index

Model = CoTDVAE | Predictor
PREDICTOR_TYPES: dict[str, type[Predictor]] = {
    "classification": CoTDClassifier,
    "regression": CoTDRegressor,
    "survival": CoTDSurvival,
}


def load(folder: str | Path, device: str | None = None) -> Model:
    """Load a model that `save` or `cotd fit` wrote, in this version or an earlier one.

    Args:
        folder: The model directory. `<folder>.training-index` is read too, if it is this model's.
        device: Such as "cpu" or "cuda:1". The default is the CPU.

    Returns:
        A fitted estimator of the class that was saved.
    """
    state, checksum = read_model_directory(Path(folder))
    index_path, name = get_index_path(Path(folder)), state.values["estimator"]
    vae = CoTDVAE.from_state(state.get_child("vae"), device)
    vae.training_index_ = read_training_index("vae", index_path, checksum)
    if name == "CoTDVAE":
        return vae
    by_name = {each.saved_name: each for each in PREDICTOR_TYPES.values()}
    predictor = by_name[name].from_state(state, vae)
    predictor.training_index_ = read_training_index("classifier", index_path, checksum)
    return predictor
