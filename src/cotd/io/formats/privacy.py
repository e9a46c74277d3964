"""Keeping a person's name and birth date out of ids, subjects and messages."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import pandas as pd

from cotd.errors import DataError
from cotd.io.notes import Notes
from cotd.io.person import Person
from cotd.io.readings import Request

ALIAS = re.compile(r"[a-z]+-[0-9a-f]{8}")  # the id that a reader gives in place of a name


def compute_alias(content: bytes, prefix: str) -> str:
    """Return an id that matches ALIAS, and depends only on `content`."""
    return f"{prefix}-{hashlib.sha256(content).hexdigest()[:8]}"


@contextmanager
def redact_messages(redact_text: Callable[[str], str], notes: Notes) -> Iterator[Notes]:
    """Yield notes that are added to `notes` through `redact_text`, which errors also pass."""
    private = Notes()
    try:
        yield private
    except DataError as error:
        raise DataError(redact_text(str(error))) from None
    notes.messages += map(redact_text, private.messages)
    notes.warnings += map(redact_text, private.warnings)


def redact_path(file: Path, shown_name: str, notes: Notes) -> AbstractContextManager[Notes]:
    """Call `redact_messages`, with `shown_name` in place of the path of `file`."""
    return redact_messages(
        lambda text: text.replace(str(file), file.name).replace(file.name, shown_name), notes
    )


def hide_subjects(subjects: list[str], people: Sequence[Person], ids: list[str]) -> list[str]:
    """Replace each subject that has its person's name with the id of its first record."""
    aliases: dict[str, str] = {}
    for key, subject, person in zip(ids, subjects, people, strict=True):
        if person.appears_in(subject):
            aliases.setdefault(subject, key)
    return [aliases.get(subject, subject) for subject in subjects]


def assign_subjects(request: Request, people: Sequence[Person], ids: list[str]) -> pd.Series:
    """Return each file's subject by id: from `name_pattern`, or else by linking `people`."""
    _, named = request.parse_file_names()
    if named is None:
        subjects = _link_subjects(people, ids)
    else:
        subjects = hide_subjects(list(named), people, ids)
    by_id = pd.Series(subjects, ids)
    return by_id[~by_id.index.duplicated()]


def _link_subjects(people: Sequence[Person], ids: list[str]) -> list[str]:
    """Give the files of one person the id of the first as their subject.

    A file that lacks a field, such as the birth date, joins the only person whom it matches.
    """
    identities = [person.get_identity() for person in people]
    by_field: dict[object, set[frozenset[object]]] = {}
    for identity in identities:
        for field in identity:
            by_field.setdefault(field, set()).add(identity)
    first_ids: dict[object, str] = {}
    subjects = []
    for key, identity in zip(ids, identities, strict=True):
        candidates = min((by_field[field] for field in identity), key=len, default=set())
        supersets = [each for each in candidates if identity <= each]
        matches = [each for each in supersets if not any(each < other for other in supersets)]
        person = matches[0] if len(matches) == 1 else identity or key
        subjects.append(first_ids.setdefault(person, key))
    return subjects
