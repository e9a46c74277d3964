"""Upgrading the state of a saved model to the current format, one version at a time.

No other module knows about earlier formats. Each step edits `state` in place.
"""

from itertools import pairwise

import numpy as np

from cotd._utils.ragged import Floats
from cotd._utils.state import Arrays, State
from cotd.data.classes import choose_positive_index
from cotd.heads.tree_text import Nodes, format_model_text
from cotd.heads.trees import Ensemble, Trees

FORMAT_VERSION = 6
RENAMED_IN_4 = {
    "cohort_steps": "cohort_steps",
    "gaps.partners": "gaps.related_channels",
    "gaps.weights": "gaps.weights",
    "noise.floor": "likelihood.min_scale",
    "noise.log_excess": "likelihood.log_excess_scale",
    "noise.raw_correlation": "likelihood.ar_logit",
    "noise.raw_tails": "likelihood.log_excess_degrees",
    "smooth.density": "drift.density",
    "smooth.loadings": "loadings",
    "types.log_size": "learned_types.log_mean",
    "types.raw_spread": "learned_types.log_excess_deviation",
    "types.shapes": "learned_types.shapes",
    "types.unit": "noise_unit",
}


def migrate_state(state: State, version: int) -> State:
    """Upgrade `state` from format `version` to `FORMAT_VERSION`."""
    network = state.values["vae"]["network"]
    is_default_preset = "spacing" in network
    if is_default_preset and version < 2:
        network["contoured"] = []
    if is_default_preset and version < 3:
        network |= {"rounds": [[3] * 8, [3] * 4], "averaged": False}
        network |= {"brief_knots": 0, "least_spread": 0}
    if version < 4:
        del state.arrays["vae/fingerprints"]
        if is_default_preset:
            _migrate_default_preset_3_to_4(state)
        if state.values["estimator"] == "CoTDClassifier":
            _migrate_classifier_3_to_4(state)
    if version < 5 and "architecture" in state.values["vae"]["network"]:
        _migrate_default_preset_4_to_5(state)
    if version < 6:
        _migrate_5_to_6(state)
    return state


def _migrate_default_preset_3_to_4(state: State) -> None:
    sizes, old = state.values["vae"]["network"], state.get_child("vae").get_child("network").arrays
    learned_count, (first_rounds, second_rounds) = sizes["types"], sizes["rounds"]
    names = {"channel_count": "channels", "knot_spacing": "spacing", "event_width": "width"}
    names |= {"learned_type_count": "types", "fixed_atom_channels": "plain"}
    names |= {"smoothness": "smoothness", "sparsity": "sparsity"}
    architecture = {name: sizes[old_name] for name, old_name in names.items()}
    search = {"first_rounds": first_rounds, "second_rounds": second_rounds}
    search["averaged"] = sizes["averaged"]
    search["early_stop_steps"] = sizes["brief_knots"] * sizes["spacing"]
    features = {"correlation_channels": sizes["textured"], "quantile_channels": sizes["contoured"]}
    state.values["vae"]["network"] = {"architecture": architecture, "search": search, **features}
    log_deviations = np.vstack([old["smooth.log_own"], old["smooth.log_shared"]])
    fixed_units = old["types.unit"][sizes["plain"], 0]
    new = {name: old[old_name] for old_name, name in RENAMED_IN_4.items()} | {
        "level.log_deviation": log_deviations[:, :1],
        "drift.log_deviation": log_deviations[:, 1:],
        "learned_types.rate_logit": old["types.raw_rate"][:learned_count],
        "fixed_atoms.rate_logit": old["types.raw_rate"][learned_count:],
        "learned_types.visibility": old["types.visibility"][:learned_count],
        "fixed_atoms.visibility": old["types.visibility"][learned_count:],
        "fixed_atoms.amplitude_deviation": (sizes["least_spread"] / fixed_units).clip(min=15),
    }
    for name in old:
        del state.arrays[f"vae/network/{name}"]
    state.arrays.update({f"vae/network/{name}": array for name, array in new.items()})


def _migrate_default_preset_4_to_5(state: State) -> None:
    """It has no shifts, rhythm, links or bounds, and its forecasts are not calibrated."""
    values, prefix = state.values["vae"]["network"], "vae/network/"
    sizes = values["architecture"]
    count, spacing, width = sizes["channel_count"], sizes["knot_spacing"], sizes["event_width"]
    sizes |= {"shift_channels": [], "shared_process_count": min(count, 5), "frequencies": []}
    sizes["fixed_atom_deviations"] = [max(width / 16, 0.5), max(width / 7, 0.9)]
    sizes["is_scale_free"] = sizes["is_staged"] = False
    sizes["window_steps"] = min(max(8 * spacing, 3 * width, 12), 128)
    values |= {"periods": [], "has_pulses": False, "median_length": 12 * spacing}
    by_channel = {"is_log": False, "origin": 0.0, "softness": 1.0, "centre": 0.0, "scale": 1.0}
    by_channel |= {"minimum": -np.inf, "maximum": np.inf}
    new = {f"links.{name}": np.full(count, value) for name, value in by_channel.items()}
    limits = {"likelihood.max_ar_coefficient": 0.6, "likelihood.min_degrees": 3.0}
    limits["max_spike_height"] = np.inf
    new |= {name: np.full((count, 1), value) for name, value in limits.items()}
    new |= {
        "forecasts.weights": np.zeros((count, 24)),
        "forecasts.scale_weights": np.zeros((count, 5)),
    }
    new["forecasts.quantiles"] = np.tile(np.linspace(-3, 3, 25), (count, 1))
    new["deviation_factor"] = np.ones(count)
    new["density"] = state.arrays.pop(f"{prefix}drift.density")
    new["drift.min_variance"] = 0.3 * new["density"] * np.eye(4)[-1]
    new |= {
        "fixed_atoms.min_rate": np.array(8e-4),
        "learned_types.undershoot_shrinkage": np.array(0.0),
    }
    weights = np.insert(state.arrays[f"{prefix}gaps.weights"], [6] * 9, 0, axis=1)
    new["gaps.weights"] = np.pad(weights, ((0, 0), (0, 2 * (related_count := min(count - 1, 5)))))
    new["gaps.input_weights"] = np.zeros((19 + 5 * related_count, 64))
    new["gaps.embeddings"] = np.zeros((count, 64))
    new["gaps.output_weights"] = np.zeros((64, 15 + 4 * related_count))
    state.arrays.update({prefix + name: array for name, array in new.items()})


def _migrate_5_to_6(state: State) -> None:
    """It keeps its features, and its trees become LightGBM's text."""
    network, arrays = state.values["vae"]["network"], state.arrays
    if "architecture" in network:
        network["feature_sets"] = []
    for name in state.values.get("heads", {}).keys() - {"boundaries", "min_length", "max_length"}:
        arrays[f"heads/{name}/distribution"] = np.zeros((2, 0))
    for kind in ("boosted", "forest"):
        if f"{(prefix := f'heads/main/{kind}/')}roots" not in arrays:
            continue
        old = {k.removeprefix(prefix): arrays.pop(k) for k in list(arrays) if k.startswith(prefix)}
        class_count = len(arrays["heads/main/bias"])
        trees = _convert_trees(old, 1 if (kind, class_count) == ("boosted", 2) else class_count)
        arrays |= {prefix + name: array for name, array in trees.to_arrays().items()}


def _convert_trees(old: Arrays, output_count: int) -> Trees:
    """The nodes of all trees lay end to end, and a leaf's children were itself."""
    is_leaf = old["children"][:, 0] == np.arange(len(old["children"]))
    columns, features = np.unique(old["feature"], return_inverse=True)
    splits = is_leaf, features, old["threshold"], old["children"]
    all_nodes, trees = Nodes(*splits, old["value"], old["cover"]), []
    for start, stop in pairwise([*old["roots"], len(is_leaf)]):
        nodes = Nodes._make(field[start:stop] for field in all_nodes)
        trees.append(nodes._replace(children=nodes.children - start))
    return Trees([Ensemble(format_model_text(trees, len(columns), output_count), columns)])


def _migrate_classifier_3_to_4(state: State) -> None:
    values, arrays = state.values, state.arrays
    del arrays["fingerprints"], values["head"]
    arrays["mean_terms"] = arrays.pop("usual_terms")
    base_logits = _estimate_base_logits(arrays)
    positive_index = choose_positive_index(np.array(values["classes"]), base_logits)
    # An alarm threshold was tuned for the second class, and is not valid for the first.
    values["positive_index"] = positive_index if values["threshold"] is None else 1
    values["positive_class"] = None
    min_length = 1 if values["by_step"] else _estimate_min_length(state)
    values["heads"] = {"boundaries": [1], "min_length": min_length, "max_length": None}
    values["heads"] |= {"short-0": {}, "main": {}}
    empty_head = {"columns": np.zeros(0, np.intp), "weights": np.zeros(0), "bias": base_logits}
    arrays |= {f"heads/short-0/{name}": array for name, array in empty_head.items()}
    arrays["heads/short-0/main_weight"] = np.array(0.0)
    for key in [key for key in arrays if key.startswith("head/")]:
        name = key.replace("/bent", "/abs_columns").replace("/bend_centre", "/abs_centre")
        arrays[name.replace("head/", "heads/main/")] = arrays.pop(key)


def _estimate_base_logits(arrays: Arrays) -> Floats:
    """Class counts were not saved, so use a forest's root votes, or an average case's logits."""
    if "head/forest/roots" not in arrays:
        return arrays["head/bias"]
    return np.log(arrays["head/forest/value"][arrays["head/forest/roots"]].sum(0))


def _estimate_min_length(state: State) -> int:
    """Lengths were not saved, so use half the mean count of values in the densest channel."""
    if "head/ridge/centre" not in state.arrays:
        return 1
    # The features are grouped by statistic, and log(1 + count) is the sixteenth.
    statistics = state.arrays["head/columns"] // len(state.values["vae"]["schema"]["channels"])
    return int(np.expm1(state.arrays["head/ridge/centre"][statistics == 15].max(initial=0)) / 2)
