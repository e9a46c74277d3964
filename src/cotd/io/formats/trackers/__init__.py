"""Exports of consumer trackers."""

from cotd.io.formats.base import TABLE_SUFFIXES, Format
from cotd.io.formats.trackers import apple, fit, fitabase, takeout

FORMATS = {
    name: Format(module.read, suffixes, reads_files_together=True, matches_file=module.matches_file)
    for name, module, suffixes in (
        ("apple-health", apple, (".xml", ".zip", ".json", *TABLE_SUFFIXES)),
        ("fitabase", fitabase, TABLE_SUFFIXES),
        ("fitbit", takeout, (".json", ".zip", *TABLE_SUFFIXES)),
        ("fit", fit, (".fit", ".zip")),
    )
}
