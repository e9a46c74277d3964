"""From labels to classes: spelling variants, integer codes and the positive class."""

import re

import numpy as np

from cotd._utils.names import format_key, normalize_name
from cotd._utils.ragged import Indices
from cotd.errors import CotdError, DataError, format_list

TRUE_NAMES = frozenset({"1", "true", "t", "yes", "y"})
BOOLEAN_NAMES = TRUE_NAMES | {"0", "false", "f", "no", "n"}
MAX_CLASSES, MAX_EVIDENT_CLASSES = 200, 10


def get_max_class_count(label_count: int) -> int:
    """More distinct labels than this are measurements or ids."""
    return min(MAX_CLASSES, max(label_count // 2, MAX_EVIDENT_CLASSES))


def normalize_label(label: object) -> str:
    """Ignore letter case, spacing and an integer's trailing `.0`."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", normalize_name(format_key(label)))


def merge_spellings(spellings: list[str], codes: Indices) -> list[str]:
    """Merge the `spellings` that differ only in case, spacing or `.0`. `codes` index them.

    The shortest is kept, and of those the most frequent. Case can be significant in single letters,
    such as the ECG beat types `A` and `a`, so those are merged only if all the labels are boolean.
    """
    names, counts = list(map(normalize_label, spellings)), np.bincount(codes, None, len(spellings))
    is_boolean = BOOLEAN_NAMES.issuperset(filter(None, names))
    kept: dict[str, str] = {}
    for index in np.lexsort((-counts, np.strings.str_len(np.array(spellings, str)))):
        if len(name := names[index]) > 1 or name.isdigit() or is_boolean:
            kept.setdefault(name, spellings[index])
    return [kept.get(name, spelling) for name, spelling in zip(names, spellings, strict=True)]


def find_classes(labels: np.ndarray) -> tuple[np.ndarray, Indices]:
    """Return the sorted classes and each label's index among them. Refuse ambiguous spellings."""
    classes, codes = np.unique(labels, return_inverse=True)
    names = set(map(normalize_label, classes.tolist()))
    if len(names) < len(classes) or (len(names) > 2 and names <= BOOLEAN_NAMES):
        problem = f"some of the labels {format_list(classes, 20)} may be spellings of one class"
        remedy = "make different classes differ by more than letter case"
        raise DataError(f"{problem}. Spell each class in one way, and {remedy}")
    return classes, codes


def match_classes(labels: np.ndarray, classes: np.ndarray) -> Indices:
    """Return each label's index in `classes`, or -1. An exact spelling takes precedence."""
    names = [format_key(name) for name in classes.tolist()]
    lookup = {normalize_label(name): index for index, name in enumerate(names)}
    spellings, codes = np.unique(labels, return_inverse=True)
    indices = [
        names.index(name) if name in names else lookup.get(normalize_label(name), -1)
        for name in map(format_key, spellings.tolist())
    ]
    return np.array(indices, np.intp)[codes]


def encode_classes(labels: np.ndarray, classes: np.ndarray) -> Indices:
    """Like `match_classes`, but raise `DataError` for a label that is not a class."""
    if ((codes := match_classes(labels, classes)) < 0).any():
        unknown, known = format_list(np.unique(labels[codes < 0])), format_list(classes)
        raise DataError(f"the labels {unknown} are not among the model's classes, {known}")
    return codes


def choose_positive_index(
    classes: np.ndarray, counts: np.ndarray, positive_class: object = None
) -> int | None:
    """Return the index of `positive_class`, else of 1, true or yes, else of the rarer class.

    With more than two classes there is no positive class, and the result is None.
    """
    if positive_class is not None:
        index = int(match_classes(np.array([str(positive_class)]), classes)[0])
        if index < 0 or len(classes) != 2:
            problem = f"positive_class is {positive_class!r}; it must be one of exactly two classes"
            raise CotdError(f"{problem}, and the classes are {format_list(classes)}")
        return index
    if len(classes) != 2:
        return None
    is_true = [normalize_label(name) in TRUE_NAMES for name in classes.tolist()]
    return is_true.index(True) if sum(is_true) == 1 else int(counts[1] <= counts[0])
