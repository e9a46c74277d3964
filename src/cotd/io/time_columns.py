"""Finding the columns that hold a table's times, from their names and their contents."""

import re
from collections.abc import Collection
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cotd._utils.names import normalize_name, split_words
from cotd.errors import DataError, format_list, format_option
from cotd.io.identifiers import is_identifier
from cotd.io.numeric_times import classify_numbers
from cotd.io.parsing.numbers import MISSING, is_text
from cotd.io.sheet import Sheet

TIME_NAME = re.compile(
    r"(chart|date)?[ _]?time[ _]?(stamp)?([ _]\(?(ms|s|min|h)\)?)?|date|(hour|minute|second|day)s?"
)
# These match the words of a name.
TIME_WORD = re.compile(
    r"time|zeit|heure|hora|\b(ts|ora|tijd|date|datum|fecha|epoch|unix|utc|at|start)\b"
)
NEVER_THE_TIME = re.compile(r"birth|death|\bdo[bd]\b|geburt|naissance")
ENTRY_TIME = re.compile(r"store|creat|updat|modif|enter|entry|upload|export|verif|sync")
START_WORD = re.compile(r"(?i)start|begin|(?<![a-z])from")
END_WORDS = ("end", "stop", "finish", "to")
# These match cells.
MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = re.compile(
    rf"(?i)(\d{{4}}[-./] ?\d\d?[-./] ?\d\d?|\d\d?[-./] ?\d\d?[-./] ?(\d\d){{1,2}}"
    rf"|\d\d?[- ]{MONTH}[- ]\d{{2,4}}|(\w+,? )?{MONTH}\.? \d\d?,? \d{{4}})(?P<clock>[T\s,].*)?"
)
CLOCK = re.compile(r"(?i)([01]?\d|2[0-4]):[0-5]\d(:[0-5]\d([.,]\d+)?)?\s*([ap]\.?m\.?)?")
MIDNIGHT = re.compile(r"(?i)[T\s,]*(0?0:00(:00)?|12:00(:00)? AM)?")
MAY_BE_TIME = r"\d[-/:., ]+\w+[-/., ]+\d|\d:\d|\d, \d|^\s*\d{5}|(\D\d{3}){3}|\d[eE]\+"
SAMPLE_ROWS = 300


def find_time_column(sheet: Sheet, id_name: str | None, reserved: Collection[str]) -> str | None:
    """Return the time column, or two joined as DATE+TIME. `reserved` has normalized names."""
    names = [name for name in sheet.names if normalize_name(name) not in reserved]
    names = [name for name in names if not NEVER_THE_TIME.search(split_words(name))]
    head = sheet.head(min(SAMPLE_ROWS, sheet.origins[0].rows or SAMPLE_ROWS))
    kinds = {name: _classify_column(head, name) for name in names}
    # The first rows may be empty, or all at midnight.
    for name in names if len(sheet) > len(head) else ():
        if kinds[name] == "date" or _is_blank(head.table[name]):
            sample = Sheet(sheet.table.select([name]), []).sample_rows(SAMPLE_ROWS)
            kinds[name] = _classify_column(sample, name) or kinds[name]
    named = [name for name in names if TIME_NAME.fullmatch(normalize_name(name))]
    # Numbers under another name count only where the table has no time that is as precise.
    if "stamp" not in kinds.values() and all(kinds[name] == "date" for name in named):
        allowed = ("stamp",) if "date" in kinds.values() else ("stamp", "date", "ambiguous")
        found = {name: _classify_column(head, name, True) for name in names if not kinds[name]}
        kinds |= {name: kind for name, kind in found.items() if kind in allowed}
    stamps, dates, clocks = (
        [n for n in names if kinds[n] == k] for k in ("stamp", "date", "clock")
    )
    for date in dates:
        if clock := _find_clock_column(date, clocks, len(dates), _has_repeats(head, date, id_name)):
            stamps.append(f"{date}+{clock}")
    dated = [name for name in stamps if name in named or _is_varying_column(sheet, name, id_name)]
    if not dated:
        dated = [
            name for name in dates if name in named or _is_varying_column(sheet, name, id_name)
        ]
        others = [name for name in named if name not in dates and name not in stamps]
        if others and any(_has_repeats(head, name, id_name) for name in dated):
            dated += others  # such as a date beside an hour or an elapsed time
    elif not any(name in named or "+" in name for name in dated):
        dated += [name for name in named if normalize_name(name) == "time"]
    candidates = dated or named
    ends = {find_end_column(sheet, name) for name in candidates}
    candidates = [name for name in candidates if name not in ends]
    for is_preferred in (
        lambda name: normalize_name(name) == "time",
        lambda name: name in named,
        lambda name: not ENTRY_TIME.search(name.lower()),
    ):
        candidates = list(filter(is_preferred, candidates)) or candidates
    if len(candidates) > 1:
        advice = f"choose with {format_option('time', candidates[0])}"
        raise DataError(f"{format_list(candidates)} could each be the time; {advice}")
    for name in () if candidates else names:
        if kinds[name] == "ambiguous" and _is_varying_column(sheet, name, id_name):
            example = next(filter(None, head.get_texts(name)))
            problem = f"{name!r} in {sheet.title} has numbers such as {example}, which could be"
            advice = f"If it is the time, pass {format_option('time', name)}"
            advice += f"; if it is a channel, {format_option('include', name)}"
            raise DataError(f"{problem} Unix times or a spreadsheet's dates. {advice}")
    return candidates[0] if candidates else None


def find_end_column(sheet: Sheet, start: str) -> str | None:
    """Return the column whose name is that of `start`, with a word such as "end" for "start"."""
    parts = [start] if sheet.find_column(start) else start.split("+")
    for word in END_WORDS if START_WORD.search(start) else ():
        if all(found := [sheet.find_column(START_WORD.sub(word, part)) for part in parts]):
            return "+".join(map(str, found))
    return None


def join_date_and_time(sheet: Sheet, names: Collection[str | None]) -> Sheet:
    """Replace the two columns of each DATE+TIME in `names` with one of that name."""
    table, joined = sheet.table, set()
    for name in filter(None, names):
        parts = [sheet.find_column(part) for part in name.split("+")]
        if len(parts) == 2 and None not in parts and not sheet.find_column(name):
            day, clock = (pa.array(sheet.get_texts(str(part)), pa.string()) for part in parts)
            day = pc.replace_substring_regex(day, r"[ T]00:00:00$", "")
            table = table.append_column(name, pc.binary_join_element_wise(day, clock, " "))
            joined.update(parts)
    return replace(sheet, table=table.drop_columns(list(joined))) if joined else sheet


def is_time_column(sheet: Sheet, name: str, any_name: bool = True) -> bool:
    """Without `any_name`, numbers are times only under a name that suggests one."""
    return _classify_column(sheet.head(SAMPLE_ROWS), name, any_name) in ("stamp", "date")


def _classify_column(head: Sheet, name: str, any_name: bool = False) -> str | None:
    """Return "stamp", "date" or "clock" if most cells are that, "ambiguous", or None."""
    has_time_word = bool(TIME_WORD.search(split_words(name)))
    if pa.types.is_nested((column := head.table[name]).type):
        return None
    if not (has_time_word or pa.types.is_temporal(column.type)):  # a quick test for most columns
        if not (is_text(column) or (any_name and pa.types.is_primitive(column.type))):
            return None
        if not pc.any(pc.match_substring_regex(column.cast(pa.string()), MAY_BE_TIME)).as_py():
            return None
    texts = [text for text in head.factorize_column(name)[1] if text.lower() not in MISSING]
    if 2 * len(matches := list(filter(None, map(DATE.fullmatch, texts)))) > len(texts):
        return "date" if all(MIDNIGHT.fullmatch(m["clock"] or "") for m in matches) else "stamp"
    if 2 * sum(bool(CLOCK.fullmatch(text)) for text in texts) > len(texts):
        return "clock"
    if has_time_word or (any_name and not is_identifier(name)):  # ids have 8 or 10 digits too
        return classify_numbers(texts, name, has_time_word)
    return None


def _is_blank(column: pa.ChunkedArray) -> bool:
    return all(cell in (None, "") for cell in column[:: len(column) // 10 + 1].to_pylist())


def _find_clock_column(date: str, clocks: list[str], date_count: int, repeats: bool) -> str | None:
    """Return the column of times of day that belongs to the column `date`."""
    expected = split_words(date).replace("date", "time")
    if matching := [name for name in clocks if split_words(name) == expected]:
        return matching[0]
    # Beside one row a day, "07:30" is more likely a duration.
    clocks = [
        n for n in clocks if repeats or re.fullmatch(TIME_WORD, n.lower().removeprefix("uhr"))
    ]
    starts = [name for name in clocks if START_WORD.search(name)]
    return (starts or clocks)[0] if date_count == 1 and len(starts or clocks) == 1 else None


def _build_keys(head: Sheet, name: str, id_name: str | None) -> pd.DataFrame:
    key = head.find_column(id_name)
    table = pd.DataFrame({part: head.factorize_column(part)[0] for part in _split_name(head, name)})
    return table.assign(**{" id": head.factorize_column(key)[0] if key else 0})


def _split_name(sheet: Sheet, name: str) -> list[str]:
    return [name] if name in sheet.names else name.split("+")


def _has_repeats(head: Sheet, name: str, id_name: str | None) -> bool:
    return bool(_build_keys(head, name, id_name).duplicated().mean() > 0.3)


def _is_varying_column(sheet: Sheet, name: str, id_name: str | None) -> bool:
    """Test that a column is not a constant of each record, as a date of admission is."""
    for part in (sheet.head(min(SAMPLE_ROWS, sheet.origins[0].rows)), sheet):
        keys = _build_keys(part, name, id_name)
        if not part.find_column(id_name):
            keys[" id"] = part.get_file_indices()[: len(part)]
        if keys.drop_duplicates()[" id"].duplicated().any():
            return True
    return not keys[" id"].duplicated().any()
