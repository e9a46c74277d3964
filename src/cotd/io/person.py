"""The name, birth date and identifier that a device's file holds."""

import re
import unicodedata
from dataclasses import dataclass


@dataclass(frozen=True)
class Person:
    """Used only to link a person's files, and to keep these fields out of ids and messages."""

    name: str = ""
    birth_date: str = ""
    identifier: str = ""

    @staticmethod
    def from_subject_field(text: str, name: str = "", birth_date: str = "") -> Person:
        """Build a person from a device's subject field, which holds a study's code or a name.

        A code, such as "P001", has a digit and is not several words; it may appear in outputs.
        """
        is_code = re.search(r"\d", text) and not re.search(r"[^\W\d_]{2}[ ,]+[^\W\d_]{2}", text)
        identifier, name = (text, name) if is_code else ("", f"{name} {text}")
        # A birth date alone may be the software's placeholder, which everyone shares.
        return Person(name, birth_date, identifier) if _split_words(name + identifier) else Person()

    def get_identity(self) -> frozenset[tuple[int, tuple[object, ...]]]:
        """Return the fields that are present, in a form that does not depend on the file type."""
        date = tuple(map(int, re.findall(r"\d+", self.birth_date)[:3]))
        fields = _split_words(self.name), date, _split_words(self.identifier)
        return frozenset((index, field) for index, field in enumerate(fields) if field)

    def appears_in(self, text: str) -> bool:
        parts = [word for word in _split_words(self.name) if len(word) > 1]
        parts += re.findall(r"\d{4}", self.birth_date)[:1]
        return any(part in "".join(_split_words(text)) for part in parts)


def _split_words(text: str) -> tuple[str, ...]:
    """Split into lowercase words without accents, which file names often lack."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    return tuple(re.findall(r"[^\W_]+", re.sub("[\u0300-\u036f]", "", letters)))
