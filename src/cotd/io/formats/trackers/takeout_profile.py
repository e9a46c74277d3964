"""The profile of a Fitbit export, which has the person's name and time zone."""

import csv
import io

from cotd.io.formats.members import Member
from cotd.io.formats.trackers.takeout_csv import VENDOR_DIRECTORY
from cotd.io.person import Person

PROFILE_NAME, PROFILE_BYTES = "Profile.csv", 100_000
PROFILE_DIRECTORIES = ("Your Profile", "Personal & Account")
NAME_FIELDS = ("full_name", "first_name", "last_name", "display_name", "username")


def find_profile(series: Member) -> Member | None:
    """Find the profile of an extracted export, if only some of its series were given."""
    if series.info:
        return None
    root = series.path.absolute().parent.parent
    root = root.parent if VENDOR_DIRECTORY.search(root.name) else root
    paths = (root / name / PROFILE_NAME for name in PROFILE_DIRECTORIES)
    return next((Member(path) for path in paths if path.is_file()), None)


def read_profile(profile: Member) -> tuple[Person, str | None]:
    """Return the person, and the name of their zone."""
    text = profile.read_start(PROFILE_BYTES).replace(b"\0", b"").decode("utf-8-sig", "replace")
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    row = next(csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter), {})
    fields = {name: value for name, value in row.items() if value and value != "null"}
    return Person(" ".join(fields.get(name, "") for name in NAME_FIELDS)), fields.get("timezone")
