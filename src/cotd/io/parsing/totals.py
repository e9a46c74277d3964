"""Finding the row of totals that a spreadsheet adds below a table."""

import re
from collections.abc import Sequence

import numpy as np

from cotd._utils.ragged import Indices, Mask
from cotd.io.sheet import Sheet

TOTAL_LABEL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt|totale|totaal):?")


def find_totals_rows(sheet: Sheet, codes: Indices | None, texts: Sequence[str]) -> Mask:
    """Mark the rows whose key is a word such as "Total", if each is the last of its file.

    `codes` has each row's index into `texts`.
    """
    labels = [code for code, text in enumerate(texts) if TOTAL_LABEL.fullmatch(text)]
    if codes is None or not labels:
        return np.zeros(len(sheet), bool)
    is_total, is_last = np.isin(codes, labels), np.diff(sheet.get_file_indices(), append=-1) != 0
    return is_total if is_last[is_total].all() else np.zeros(len(sheet), bool)
