"""Reading wide and long tables, joined by id and time."""

import re
from dataclasses import replace
from datetime import UTC
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cotd._utils.names import format_key
from cotd.config import ReadOptions
from cotd.errors import DataError, format_count, format_list, format_option
from cotd.io import identifiers
from cotd.io.channels import is_included, is_selected
from cotd.io.cohort import read_auxiliary_times
from cotd.io.column_roles import Roles, infer_column_roles, resolve_roles
from cotd.io.dictionaries import name_variables
from cotd.io.file_channels import name_value_columns
from cotd.io.files import parse_file_names
from cotd.io.identifiers import KeyedSheet
from cotd.io.linking import classify_tables, link_files
from cotd.io.long_tables import LongValues, read_long_values
from cotd.io.parsing.delimited import ParseHints
from cotd.io.parsing.numbers import NO_ROWS, Numbers, read_numbers
from cotd.io.parsing.times import TimeKind, Times, read_times
from cotd.io.parsing.totals import find_totals_rows
from cotd.io.quantities import apply_amounts, find_rates, find_source_column, replace_durations
from cotd.io.readings import Block, Readings, Request
from cotd.io.record_tables import UNNAMED, parse_labels, read_covariate, read_durations
from cotd.io.sheet import Sheet
from cotd.io.sources import read_sheet, read_sheets
from cotd.io.stays import join_stays
from cotd.io.text_values import map_texts
from cotd.io.time_columns import is_time_column, join_date_and_time

MAX_INVALID_SHARE = 0.2  # past this share, the id or time column is rejected


def build_parse_hints(options: ReadOptions) -> ParseHints:
    roles = [options.id, options.time, options.variable, options.value]
    names = [part for name in roles if name for part in {name, *name.split("+")}]
    repeating = options.id, options.variable, options.subject
    required = [*names, *(options.channels or ())]
    return ParseHints(
        names or ["id", "time"], options.sheet, repeating, options.time, options.value, required
    )


def read_tables(request: Request) -> Readings:
    options, notes = request.options, request.notes
    sheets = read_sheets(request.sources, build_parse_hints(options), notes, request.loaded_sheets)
    if not any(map(len, sheets)):
        raise DataError(f"{sheets[0].title} has no rows")
    table = request.records_table
    stays = (
        None if table is None else read_sheet(table, [options.id or "id", "start", "end"], notes)
    )
    learned = infer_column_roles(sheets, stays, options, notes)
    return TableReader(request, learned, stays).read([sheet for sheet in sheets if len(sheet)])


class TableReader:
    def __init__(self, request: Request, learned: dict[str, Any], stays: Sheet | None) -> None:
        self.options, self.notes = request.options.model_copy(update=learned), request.notes
        self.readings = Readings([], TimeKind(is_row_index=True), learned=learned)
        self.stays, self.file_ids = stays, request.file_ids
        self.attributes: dict[tuple[str, str], list[pd.Series]] = {}
        self.label_by_step, self.file_count = False, len(request.sources)

    def _learn_options(self, **values: Any) -> None:
        self.readings.learned |= values
        self.options = self.options.model_copy(update=values)

    def read(self, sheets: list[Sheet]) -> Readings:
        options, readings = self.options, self.readings
        joined = [
            join_date_and_time(sheet.head(0), [options.time, options.end]) for sheet in sheets
        ]
        required = [(getattr(options, role), role) for role in ("time", "variable", "value")]
        required += [] if options.remembered else [(options.end, "end")]
        for name, role in required + [(name, "covariate") for name in options.covariates or ()]:
            if name and not any(sheet.find_column(name) for sheet in joined):
                sheets[0].require_column(name, role)
        if options.variable_names:
            columns = ((sheet, sheet.find_column(options.variable)) for sheet in sheets)
            codes = [
                c for s, name in columns if name for c in s.factorize_column(name, format_key)[1]
            ]
            self._learn_options(**name_variables(codes, options, self.notes))
        sheets = self._name_value_columns(sheets)
        self._link_files(sheets)
        for sheet, roles in [resolve_roles(sheet, options, self.notes) for sheet in sheets]:
            keyed = self._assign_records(sheet, roles)
            used = self._read_record_attributes(keyed)
            keys = [
                sheet.find_column(name) for name in (options.id, options.label, options.duration)
            ]
            keys += [roles.time, roles.end, roles.variable, roles.value]
            names = identifiers.find_identifiers(keyed.sheet, keys, options.subject)
            self._add_identifiers(keyed, keys[0], names)
            if not options.time or roles.time:
                self._add_block(keyed, roles, used)
            elif not used and not (names and set(sheet.names) <= {*keys, *names}):
                problem = f"{sheet.title} has no time column {options.time!r}"
                advice = "If it describes the records, pass it as labels or covariates"
                raise DataError(f"{problem}; it has {format_list(sheet.names, 20)}. {advice}")
        if not readings.blocks:
            raise DataError(f"no row of {sheets[0].title} belongs to a record")
        if options.time is None:
            ids = [key for block in readings.blocks for key in block.ids]
            if len(set(ids)) < len(ids):
                option = format_option("time", "COLUMN")
                raise DataError(f"joining tables needs a time column: {option}")
            readings.stride = 1.0
            self.notes.add_info("there is no time column, so each row is one step, in file order")
        attributes = {k: identifiers.merge_by_record(v, k[1]) for k, v in self.attributes.items()}
        readings.subjects = attributes.get(("subject", "subject"))
        readings.labels = attributes.get(("label", "label"))
        readings.durations = attributes.get(("duration", "duration"))
        covariates = {name: v for (role, name), v in attributes.items() if role == "covariate"}
        readings.covariates = pd.DataFrame(covariates)
        return readings

    def _name_value_columns(self, sheets: list[Sheet]) -> list[Sheet]:
        options = self.options
        if not options.file_channels and (options.remembered or options.link_files is False):
            return sheets
        keys = options.id, options.time, options.subject, options.label
        if (named := name_value_columns(sheets, keys, always=options.file_channels)) is None:
            return sheets
        self._learn_options(file_channels=True)
        self.readings.absent_is_missing = True
        self.notes.add_info("named each file's only column of readings after the file")
        return named

    def _link_files(self, sheets: list[Sheet]) -> None:
        """Without an id column, find the files of different kinds that belong to one person."""
        options = self.options
        is_enabled = not options.remembered if options.link_files is None else options.link_files
        if (
            not is_enabled
            or len(sheets) < 2
            or options.id
            or options.name_pattern
            or not options.time
        ):
            return
        kinds = classify_tables(sheets)
        if file_ids := link_files(kinds):
            self.file_ids = file_ids
            self.readings.has_mixed_rates = self.readings.absent_is_missing = True
            self._learn_options(link_files=True)
            self.notes.add_info("joined each person's files, by their directories or names")
        elif len(set(kinds.values())) > 1:
            option = format_option("name_pattern", "{id}_{}")
            problem = "the files have different channels, and each is a record of its own"
            self.notes.add_warning(f"{problem}; to join each person's, pass {option}")

    def _drop_rows(self, sheet: Sheet, invalid: np.ndarray, name: str, problem: str) -> Sheet:
        """Drop rows, with a warning unless they are blank, or an error past MAX_INVALID_SHARE."""
        if count := len(dropped := np.flatnonzero(sheet.exclude_blank_rows(invalid))):
            cell = sheet.table[name][dropped[0]].as_py()
            example = f" (such as {cell!r})" if cell else ""
            message = f"{format_count(count, 'row')} with {problem} in {name!r}{example}"
            message += f", at {sheet.describe_rows(dropped)}"
            if count > max(MAX_INVALID_SHARE * len(sheet), 2) or invalid.all():
                raise DataError(f"there are {message}")
            self.notes.add_warning(f"skipped {message}")
        return sheet.filter_rows(~invalid)

    def _assign_records(self, sheet: Sheet, roles: Roles) -> KeyedSheet:
        if self.stays and (
            joined := join_stays(sheet, roles.time, self.stays, self.options, self.notes)
        ):
            return joined
        paths = [origin.path or Path("0") for origin in sheet.origins]
        ids, subjects = parse_file_names(paths, self.options.name_pattern)
        if self.file_ids:
            ids = list(map(self.file_ids.get, paths, ids, strict=True))
        if self.options.id is None:
            codes, distinct = pd.factorize(np.array(ids, object))
            record, ids = codes[sheet.get_file_indices()], list(distinct)
        else:
            name = sheet.require_column(self.options.id, "id")
            record, ids = sheet.factorize_ids(name)
            invalid = record < 0
            if name in ids:  # a repeated header, from concatenated files
                is_header = record == ids.index(name)
                invalid |= is_header & ~sheet.exclude_blank_rows(is_header)
            if invalid.any():
                sheet, record = self._drop_rows(sheet, invalid, name, "no id"), record[~invalid]
        keyed = KeyedSheet(sheet, record, ids)
        if subjects is not None:
            row_subjects = np.array(subjects, object)[sheet.get_file_indices()]
            self._add_record_attribute("subject", row_subjects, keyed)
        return keyed

    def _add_identifiers(self, keyed: KeyedSheet, key: str | None, names: list[str]) -> None:
        options, readings = self.options, self.readings
        # The time and value columns may have identifier names, such as "visit_number".
        sheet = replace(keyed.sheet, table=keyed.sheet.table.select([*names, *filter(None, [key])]))
        keyed = replace(keyed, sheet=sheet)
        readings.id_columns += identifiers.read_id_columns(keyed, key, options.subject)
        readings.exclude_identifiers(names, options, self.notes)
        readings.unused += names
        excluded = readings.learned.get("exclude", options.exclude)
        self.options = options.model_copy(update={"exclude": excluded})

    def _add_record_attribute(self, role: str, values: np.ndarray, keyed: KeyedSheet) -> None:
        attributes = keyed.reduce_constant(values, f"the {role}", ", which can have only one")
        self.attributes.setdefault((role, role), []).append(attributes)

    def _read_record_attributes(self, keyed: KeyedSheet) -> list[str]:
        """Read the columns that hold one value for each record, and return their names."""
        sheet, options, used = keyed.sheet, self.options, []
        # A label table's duration may have the name of the data's time.
        if (name := sheet.find_column(options.duration)) and name != sheet.find_column(
            options.time
        ):
            self._add_record_attribute("duration", read_durations(sheet, name, options), keyed)
            used.append(name)
        if name := sheet.find_column(options.label):
            labels = parse_labels(sheet, name, options.decimal)
            varying_ids = identifiers.reduce_by_record(labels, keyed.record, keyed.ids)[1]
            is_numeric = not any(isinstance(label, str) for label in pd.unique(labels))
            # A change in only one record is more likely an entry error than a label for each step.
            if is_numeric and not options.duration and len(varying_ids) >= min(2, len(keyed.ids)):
                message = f"{name!r} changes within records, so it is a label for each step"
                self.notes.add_warning(message)
                self.label_by_step = True
            else:
                self._add_record_attribute("label", labels, keyed)
            used.append(name)
        for covariate in options.covariates or ():
            if name := sheet.find_column(covariate):
                values = read_covariate(keyed, name, options, self.notes)
                self.attributes.setdefault(("covariate", covariate), []).append(values)
                used.append(name)
        return used

    def _add_block(self, keyed: KeyedSheet, roles: Roles, used: list[str]) -> None:
        if not len(keyed.sheet):
            return
        if roles.variable or roles.value:
            keyed.sheet.require_column(roles.variable or self.options.variable or "", "variable")
            keyed.sheet.require_column(roles.value or self.options.value or "", "value")
        sheet, block = self._index_rows(keyed, roles)
        keys = (
            sheet.find_column(self.options.id),
            roles.time,
            roles.end,
            roles.variable,
            roles.value,
        )
        others = [name for name in sheet.names if name not in used and name not in keys]
        if roles.value is None:
            blocks = [self._read_wide_values(sheet, block, others)]
        else:
            values = self._read_long_values(sheet, block, roles.value, others)
            sheet, blocks = values.sheet, values.blocks
        if roles.end:
            if roles.value:
                empty_count = len(block.time) - int(np.count_nonzero(~np.isnan(blocks[0].values)))
                self.notes.add_omitted_rows(empty_count, f"with no number in {roles.value!r}")
            blocks[0], states = replace_durations(blocks[0], self.readings.kind, self.options)
            if states:
                message = "read as 1 while they last, since their values are their durations"
                self.notes.add_info(f"{message}: {format_list(states)}")
            rates = tuple(dict.fromkeys([*find_rates(blocks[0], roles, self.options), *states]))
            self._learn_options(end=self.options.end or roles.end, rates=rates)
            self.notes.add_info(f"read the rows from {roles.time!r} to {roles.end!r} as intervals")
        may_share_records = self.options.id or self.options.name_pattern or self.file_ids
        rank = self.file_count * len(self.readings.blocks)
        first_rank = rank if may_share_records and self.file_count > 1 else None
        blocks[0] = apply_amounts(
            sheet, blocks[0], roles, self.readings, self.options, self.notes, first_rank
        )
        self.readings.blocks += blocks

    def _index_rows(self, keyed: KeyedSheet, roles: Roles) -> tuple[Sheet, Block]:
        """Return the usable rows, and a block with their records, variables and times."""
        sheet, options, variable = keyed.sheet, self.options, roles.variable
        codes, channels = sheet.factorize_column(variable, format_key) if variable else (None, [])
        channels = [options.variable_names.get(code, code) for code in channels]
        empty = np.empty((len(sheet), 0))
        block = Block(keyed.ids, keyed.record, np.empty(len(sheet)), channels, empty, codes)

        def drop_rows(invalid: np.ndarray, name: str, problem: str) -> tuple[Sheet, Block]:
            if not invalid.any():
                return sheet, block
            return self._drop_rows(sheet, invalid, name, problem), block.select_rows(~invalid)

        def list_series_keys() -> list[np.ndarray]:
            return [block.record] if block.variable is None else [block.record, block.variable]

        if codes is not None and variable:
            sheet, block = drop_rows(codes < 0, variable, "no name")
        if roles.time:
            times = self._read_time_column(sheet, roles.time, list_series_keys())
            block = replace(block, time=times.values, utc_offset=times.utc_offset)
            problem = "no readable time"
            if options.timezone:
                problem += f", or one that the clocks of {options.timezone} skipped,"
            sheet, block = drop_rows(np.isnan(times.values), roles.time, problem)
        else:
            counts = pd.Series(block.record).groupby(list_series_keys()).cumcount()
            block = replace(block, time=counts.to_numpy(float))
        # A totals row has no readable timestamp, but the sum of elapsed times is a valid time.
        if not self.readings.kind.has_timestamps:
            keys = [(variable, block.variable, channels)]
            keys += [(sheet.find_column(options.id), block.record, keyed.ids)]
            for name, key_codes, texts in keys:
                if name and (is_total := find_totals_rows(sheet, key_codes, texts)).any():
                    sheet, block = drop_rows(is_total, name, "a total")
                    break
        if roles.end and roles.time:
            learned = options.model_copy(
                update={"date_order": options.date_order or times.date_order}
            )
            end = read_auxiliary_times(sheet, roles.end, times.kind, learned, list_series_keys())
            block = replace(block, end=end)
            sheet, block = drop_rows(end < block.time, roles.end, "an end before the start")
        if self.label_by_step and (label := sheet.find_column(options.label)):
            block = replace(
                block, step_labels=parse_labels(sheet, label, options.decimal).astype(float)
            )
        return sheet, replace(block, where=sheet.describe_rows)

    def _read_time_column(self, sheet: Sheet, name: str, series: list[np.ndarray]) -> Times:
        times, readings = read_times(sheet, name, self.options, series), self.readings
        kind, earlier = times.kind, readings.kind
        if readings.blocks and kind != earlier:
            kind.check_comparable(earlier, f"{name!r} in {sheet.title}", same_unit=True)
            kind = replace(kind, zone=UTC)
        readings.kind = kind
        if times.from_serials:
            message = f"read the numbers in {name!r} as a spreadsheet's dates"
            option = format_option("time_unit", "s")
            self.notes.add_warning(f"{message}; if they are elapsed time, say so with {option}")
        if times.date_order:
            readings.learned["date_order"] = times.date_order
        return times

    def _read_wide_values(self, sheet: Sheet, block: Block, names: list[str]) -> Block:
        options = self.options
        source = find_source_column(sheet, names)
        selected = [name for name in names if is_selected(name, options) and name != source]
        numbers = read_numbers(sheet, selected, options.decimal)
        channels = []
        for name, column in numbers.items():
            if keys := options.find_channel_keys(name, options.scales):
                codes, texts = sheet.factorize_column(name)
                scale = np.append(
                    map_texts(name, texts, options.scales[keys[0]], self.notes), np.nan
                )
                column = numbers[name] = Numbers(scale[codes], NO_ROWS, NO_ROWS)
            if UNNAMED.fullmatch(name) and options.channels is None:
                if len(column.unreadable) or not np.isnan(column.values).all():
                    self.notes.add_warning(f"ignored an unnamed column in {sheet.title}")
            elif self._is_other_time(sheet, name) and options.channels is None:
                self.notes.add_info(f"did not use the times in {name!r}")
            elif column.is_text and options.channels is None:
                message = f"ignored {name!r}, which is not numeric; it could be a covariate"
                self.notes.add_warning(message)
            else:
                channels.append(name)
                column.report_problems(sheet, name, self.notes)
                bracket = re.search(r"[(\[]([^()\[\]]+)[)\]]$", name)
                self.readings.set_unit(name, column.unit or (bracket[1] if bracket else None))
        self.readings.unused += [name for name in names if name not in channels]
        columns = np.array([numbers[name].values for name in channels])
        values = columns.reshape(len(channels), len(sheet)).T
        return replace(
            block,
            channels=channels,
            values=values,
            units=list(map(self.readings.units.get, channels)),
        )

    def _is_other_time(self, sheet: Sheet, name: str) -> bool:
        """Test for a second spelling of the time, which as a number could pass for a channel."""
        options = self.options
        is_checked = self.readings.kind.has_timestamps and not is_included(name, options)
        return (
            is_checked
            and (not options.remembered or bool(options.calendar_days))
            and is_time_column(sheet, name, any_name=False)
        )

    def _read_long_values(
        self, sheet: Sheet, block: Block, name: str, others: list[str]
    ) -> LongValues:
        for code, channel in enumerate(block.channels):
            if identifiers.is_identifier(channel) or channel == self.options.subject:  # if melted
                rows = block.variable == code
                table = pa.table({channel: sheet.table[name].filter(rows)})
                melted = KeyedSheet(
                    replace(sheet, table=table), block.record[rows], list(block.ids)
                )
                self._add_identifiers(melted, None, [channel])
        values = read_long_values(sheet, name, block, others, self.options, self.notes)
        self._learn_options(categories=self.options.categories | values.categories)
        self.readings.absent_is_missing = True
        self.readings.unused += others + block.channels
        if ignored := [item for item in others if item not in values.used_columns]:
            self.notes.add_info(f"did not use the columns {format_list(ignored)}")
        return values
