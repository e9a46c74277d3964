"""Converting text values to indicator channels, or to numbers on a scale."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from cotd._utils.names import get_natural_sort_key, normalize_name, split_words
from cotd._utils.ragged import Floats, Indices
from cotd.config import ReadOptions
from cotd.errors import format_count, format_list
from cotd.io.channels import is_included
from cotd.io.notes import Notes
from cotd.io.parsing.numbers import MISSING

MAX_CATEGORIES = 40
# "None" is a category among words. MIMIC replaces protected text with underscores.
MISSING_TEXTS = MISSING - {"none", "nil"} | {"___"}
# Such items may hold a person's name, which must not become part of a channel's name.
FREE_TEXT_NAME = re.compile(
    r"\b(name|comments?|notes?|contact|spokesperson|proxy|guardian|kin|address|phone|signed|by$)\b"
)


@dataclass
class TextChannels:
    """The observations that text values become, as parallel lists of arrays."""

    channels: list[str] = field(default_factory=list)
    rows: list[Indices] = field(default_factory=list)
    values: list[Floats] = field(default_factory=list)
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    omitted: list[str] = field(default_factory=list)

    def add_item(
        self,
        name: str,
        rows: Indices,
        codes: Indices,
        texts: list[str],
        options: ReadOptions,
        notes: Notes,
    ) -> None:
        """Add one item, whose `rows` have the texts `texts[codes]`."""
        distinct, codes = np.unique(codes, return_inverse=True)
        texts = [texts[code] for code in distinct]
        if keys := options.find_channel_keys(name, options.scales):
            self._add_channel(
                name, rows, map_texts(name, texts, options.scales[keys[0]], notes)[codes]
            )
            return
        if keys := options.find_channel_keys(name, options.categories):
            categories = options.categories[keys[0]]
        else:
            categories = _list_categories(texts)
            is_free_text = len(categories) > MAX_CATEGORIES or FREE_TEXT_NAME.search(
                split_words(name)
            )
            if is_free_text and not is_included(name, options):
                self.omitted.append(name)
                return
        self.categories[name] = categories
        indices = map_texts(name, texts, {text: at for at, text in enumerate(categories)}, notes)[
            codes
        ]
        for index, text in enumerate(categories):
            self._add_channel(
                f"{name}={text}", rows, np.where(np.isnan(indices), np.nan, indices == index)
            )

    def _add_channel(self, name: str, rows: Indices, values: Floats) -> None:
        self.channels.append(name)
        self.rows.append(rows)
        self.values.append(values)


def _list_categories(texts: Sequence[str]) -> tuple[str, ...]:
    spellings = {
        normalize_name(text): " ".join(text.split()) for text in sorted(texts, reverse=True)
    }
    return tuple(sorted(spellings.values(), key=get_natural_sort_key))


def map_texts(
    name: str, texts: Sequence[str], numbers: Mapping[str, float], notes: Notes
) -> Floats:
    """Return the number of each text, ignoring case, or NaN with a warning."""
    lookup = {normalize_name(text): number for text, number in numbers.items()}
    values = np.array([lookup.get(normalize_name(text), np.nan) for text in texts], float)
    unknown = [t for t in texts if normalize_name(t) not in {*lookup, *MISSING_TEXTS}]
    if unknown:
        count = format_count(len(unknown), "text")
        notes.add_warning(
            f"{name}: {count} with no known meaning, read as missing: {format_list(unknown, 3)}"
        )
    return values
