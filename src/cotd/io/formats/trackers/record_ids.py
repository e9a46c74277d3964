"""Grouping an export's files into records, with ids that do not contain the person's name."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from cotd._utils.names import format_key
from cotd.io.files import parse_file_names
from cotd.io.formats.members import Member
from cotd.io.formats.privacy import compute_alias, hide_subjects
from cotd.io.person import Person
from cotd.io.readings import Readings

# Names that the vendors choose, which are the same for every person.
VENDOR_NAME = re.compile(
    r"(?i)|export(ar|ación|ação|er)?|apple[ _]health([ _]export)?|takeout|fitbit"
    r"|google health|myfitbitdata|user-site-export|global export data|physical activity|sleep"
    r"|your profile|personal & account|garmin|monitor|activity|hrvstatus"
    r"|di[-_]connect.*|uploadedfiles_.*|.*_googledata|\d{4}-\d\d-\d\d"
)
# Their subdirectories are the vendor's, in any language.
VENDOR_PARENTS = re.compile(r"Takeout/(Fitbit|Google Health)|MyFitbitData/[^/]+|.*_GoogleData")
TAKEOUT_ARCHIVE = re.compile(r"(?i)takeout-\d{8}T\d{6}Z")  # followed by the number of the part
DATE_IN_NAME = re.compile(r"\d{4}-\w+-\d\d([ _T]\d\d[-_.]\d\d[-_.]\d\d)?")
HASHED_BYTES = 1_000_000


@dataclass(frozen=True)
class Location:
    """Files with equal locations belong to one record."""

    names: tuple[str, ...]  # the path up to the directory or file that is named after the record
    variant: str = ""  # separates exports in one directory, and is never shown
    subject: str | None = None
    is_explicit: bool = False  # the last name is from `name_pattern` or from an id column


@dataclass
class FileGroup:
    location: Location
    members: list[Member] = field(default_factory=list)
    person: Person = field(default_factory=Person)


def locate_member(
    member: Member, label: str, name_pattern: str | None, vendor_name: str = ""
) -> Location:
    """Find a file's record. `label` is the part of its name that may identify the record.

    `vendor_name` is skipped like those in `VENDOR_NAME`.
    """
    subject = None
    if name_pattern:
        (key,), subjects = parse_file_names([member.path], name_pattern)
        subject = subjects[0] if subjects else None
        if "{id}" in name_pattern:
            return Location((key,), "", subject, True)
    names, variant = [*member.directories, label.strip(" -_.")], ""
    while len(names) > 1:
        if names[-2].lower() == "myfitbitdata":  # its subdirectory has the person's name
            variant += names[-1]
        elif match := TAKEOUT_ARCHIVE.match(names[-1]):
            variant += match[0]
        elif not (
            VENDOR_NAME.fullmatch(names[-1])
            or VENDOR_PARENTS.fullmatch("/".join(names[-3:-1]))
            or names[-1].lower() == vendor_name.lower()
        ):
            break
        names.pop()
    return Location(tuple(names), variant, subject)


def assign_record_ids(groups: Sequence[FileGroup], prefix: str) -> tuple[list[str], list[str]]:
    """Return the id and the subject of each group."""
    ids = [format_key(group.location.names[-1]) for group in groups]
    counts = Counter(ids)
    ids = [
        "/".join(group.location.names[-2:]) if counts[key] > 1 else key
        for group, key in zip(groups, ids, strict=True)
    ]
    counts = Counter(ids)
    for index, (group, key) in enumerate(zip(groups, ids, strict=True)):
        is_home = group.location.names == Path.home().parts
        if counts[key] > 1 or "@" in key or is_home or group.person.appears_in(key):
            ids[index] = compute_group_alias(group, prefix)
    subjects = [group.location.subject or key for group, key in zip(groups, ids, strict=True)]
    return ids, hide_subjects(subjects, [group.person for group in groups], ids)


def compute_group_alias(group: FileGroup, prefix: str) -> str:
    """Hash the start of the first file and the sizes of all, since an export has gigabytes."""
    content = group.members[0].read_start(HASHED_BYTES)
    content += str(sorted(member.size for member in group.members)).encode()
    if group.location.is_explicit:  # one file may have several records
        content += group.location.names[-1].encode()
    return compute_alias(content, prefix)


def attach_groups(
    readings: Readings, groups: Iterable[FileGroup], ids: list[str], subjects: list[str]
) -> Readings:
    """Set the order, subjects and owners of the records that were read from `groups`."""
    readings.order, readings.subjects = ids, pd.Series(subjects, ids)
    for key, group in zip(ids, groups, strict=True):
        readings.owners |= {member.path: (key, group.person) for member in group.members}
    return readings
