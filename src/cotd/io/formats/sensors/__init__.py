"""Exports of research and medical sensors."""

from dataclasses import replace
from pathlib import Path
from types import ModuleType

from cotd.io.formats.base import TABLE_SUFFIXES, Format
from cotd.io.formats.heads import read_head
from cotd.io.formats.sensors.actigraphy import actigraph, actiwatch, agd, awd, biobank
from cotd.io.formats.sensors.glucose import dexcom, libreview, nightscout
from cotd.io.formats.sensors.physiology import empatica, polar
from cotd.io.notes import Notes


def _build_format(module: ModuleType, suffixes: tuple[str, ...], companions: str = "") -> Format:
    """`module` defines `read` and `HEAD_PATTERN`, and may define `matches_file`."""
    layout = Format(
        module.read,
        suffixes,
        head_pattern=module.HEAD_PATTERN,
        companion_pattern=companions,
        matches_file=getattr(module, "matches_file", None),
    )

    def select_files(files: list[Path], _: Notes) -> list[Path]:
        return [
            f for f in files if not layout.is_companion(f) or layout.matches_content(f, read_head)
        ]

    return replace(layout, select_files=select_files)


FORMATS = {
    "dexcom": _build_format(dexcom, TABLE_SUFFIXES),
    "nightscout": _build_format(
        nightscout, (".json", ".jsonl", *TABLE_SUFFIXES), nightscout.COMPANIONS
    ),
    "libreview": _build_format(libreview, TABLE_SUFFIXES),
    "actiwatch": _build_format(actiwatch, TABLE_SUFFIXES),
    "awd": _build_format(awd, (".awd", *TABLE_SUFFIXES)),
    "actigraph": _build_format(actigraph, TABLE_SUFFIXES),
    "agd": _build_format(agd, (".agd",)),
    "biobank": _build_format(biobank, TABLE_SUFFIXES, biobank.COMPANIONS),
    "empatica": _build_format(empatica, (".zip", *TABLE_SUFFIXES), empatica.COMPANIONS),
    "polar": _build_format(polar, (".hrm", ".rr", *TABLE_SUFFIXES), polar.COMPANIONS),
}
