"""Writing trees that another library fitted in LightGBM's text format."""

from typing import NamedTuple

import numpy as np

from cotd._utils.ragged import Floats, Indices


class Nodes(NamedTuple):
    """One tree. The root is first, and a parent precedes its children."""

    is_leaf: np.ndarray
    feature: Indices
    threshold: Floats  # a value above it goes to the second child
    children: Indices  # (node, 2)
    value: Floats  # (node, output); only those of the leaves are used
    cover: Floats  # the number of training cases; likewise


def _join_numbers(values: np.ndarray) -> str:
    return " ".join(map(str, values.ravel().tolist()))


def _format_trees(nodes: Nodes) -> list[str]:
    """Return the body of a tree for each output."""
    is_leaf, splits = nodes.is_leaf, np.flatnonzero(~nodes.is_leaf)
    # TreeSHAP sums exactly only if each node's count is that of its children.
    counts = np.rint(nodes.cover).astype(int).clip(min=1)
    for node in splits[::-1]:
        counts[node] = counts[nodes.children[node]].sum()
    # Splits count up from 0, and leaves down from -1.
    numbers = np.where(is_leaf, -is_leaf.cumsum(), (~is_leaf).cumsum() - 1)
    fields = {
        "num_leaves": is_leaf.sum(keepdims=True),
        "num_cat": np.zeros(1, int),
        "split_feature": nodes.feature[splits],
        "threshold": nodes.threshold[splits],
        "left_child": numbers[nodes.children[splits, 0]],
        "right_child": numbers[nodes.children[splits, 1]],
        "leaf_count": counts[is_leaf],
        "internal_count": counts[splits],
    }
    shared = "".join(f"{name}={_join_numbers(values)}\n" for name, values in fields.items())
    return [f"{shared}leaf_value={_join_numbers(each)}\n" for each in nodes.value[is_leaf].T]


def format_model_text(trees: list[Nodes], feature_count: int, output_count: int) -> str:
    """Trees with one output each take the model's outputs in turn."""
    bodies = [body for nodes in trees for body in _format_trees(nodes)]
    header = {
        "version": "v4",
        "num_class": output_count,
        "num_tree_per_iteration": output_count,
        "label_index": 0,
        "max_feature_idx": feature_count - 1,
        "feature_names": " ".join(f"Column_{index}" for index in range(feature_count)),
        "feature_infos": " ".join(["none"] * feature_count),
    }
    lines = ["tree", *(f"{name}={value}" for name, value in header.items()), ""]
    lines += [f"Tree={index}\n{body}" for index, body in enumerate(bodies)]
    return "\n".join([*lines, "end of trees\n"])
