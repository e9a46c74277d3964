"""MIMIC-IV's tables, as the paper's cohort: one record for each ICU stay.

DuckDB streams the tables and reduces them to hourly rows, so memory does not grow with them.
"""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cotd._utils.durations import UNITS
from cotd._utils.ragged import compute_offsets
from cotd.errors import DataError, format_count, format_list
from cotd.io.channels import is_included
from cotd.io.formats.clinical import BOUND_PATTERN
from cotd.io.parsing.times import MICROSECOND, TimeKind
from cotd.io.readings import Block, Readings, Request

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Database

# name: item ids, unit, plausible range, how the window is aggregated
MEASURES = {
    "heart_rate": ((220045,), "bpm", (1, 299), "mean"),
    "systolic_pressure": ((220050, 220179, 225309), "mmHg", (1, 399), "mean"),
    "diastolic_pressure": ((220051, 220180, 225310), "mmHg", (1, 299), "mean"),
    "mean_pressure": ((220052, 220181, 225312), "mmHg", (1, 299), "mean"),
    "respiratory_rate": ((220210, 224690), "/min", (1, 69), "mean"),
    "spo2": ((220277,), "%", (1, 100), "mean"),
    "temperature": ((223761, 223762), "°C", (21, 49), "mean"),
    "platelets": ((51265, 51704), "K/uL", (0, 10_000), "max"),
    "d_dimer": ((50915, 51196, 52551), "ng/mL", (0, 1e6), "max"),
}
REQUIRED_TABLES = ("icu/icustays", "icu/chartevents", "hosp/labevents", "hosp/patients")
SETTINGS: dict[str, Any] = {"memory_limit": "2GB", "preserve_insertion_order": False}
NO_EXTENSIONS = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
FAHRENHEIT_ITEM = 223761
WINDOW_HOURS = 3
THROMBOEMBOLISM = "(4151|453|I26|I82).*"
SUPERFICIAL = "(4536|45371|45381|I8261|I8271|I8281).*"
ANTICOAGULANTS = "(hep|enoxap|daltep)arin|fondaparinux|warfarin|xaban|dabigatran|argatroban|rudin"
NOT_THERAPY = "flush|dwell|lock|priming|dialysis|crrt"
LABELS = {
    "vte": f"""SELECT hadm_id FROM diagnoses_icd WHERE trim(icd_code) SIMILAR TO '{THROMBOEMBOLISM}'
        AND trim(icd_code) NOT SIMILAR TO '{SUPERFICIAL}'""",
    "death": "SELECT hadm_id FROM admissions WHERE hospital_expire_flag = '1'",
}

# A stay without an outtime ends with its last charted event.
CLOSED_STAYS = """(SELECT * REPLACE (coalesce(outtime::TIMESTAMP, last_time) AS outtime)
FROM icustays LEFT JOIN (
    SELECT stay_id, max(charttime::TIMESTAMP) + INTERVAL 1 SECOND AS last_time
    FROM chartevents GROUP BY ALL
) USING (stay_id))"""

STAYS = """CREATE TABLE stays AS
SELECT stay_id, subject_id, hadm_id, intime::TIMESTAMP AS intime, outtime::TIMESTAMP AS outtime,
    greatest(ceil(epoch(outtime::TIMESTAMP - intime::TIMESTAMP) / 3600), 1)::INT AS hours,
    anchor_age::DOUBLE + year(intime::TIMESTAMP) - anchor_year::INT AS age, gender AS sex,
    row_number() OVER (ORDER BY stay_id::BIGINT) - 1 AS record
FROM {icustays} LEFT JOIN patients USING (subject_id)"""

# Totals are decimal: threads add in a varying order, which would change a sum of floats.
SCHEMA = """
CREATE TABLE items (itemid TEXT, channel TINYINT, low DOUBLE, high DOUBLE, uses_max BOOL);
CREATE TABLE hourly (record INT, hour INT, channel TINYINT, total DECIMAL(38, 15),
    valid_count INT, maximum DOUBLE, reading_count INT, bound_count INT)"""

# Laboratory rows name no stay, and often no admission, so they join by patient and time.
HOURLY = """INSERT INTO hourly
SELECT record, floor(epoch(charttime::TIMESTAMP - intime) / 3600) AS hour, channel,
    sum(if(is_valid, reading, NULL)::DECIMAL(38, 15)), count_if(is_valid),
    max(reading) FILTER (is_valid), count(*), count_if(is_valid AND valuenum IS NULL)
FROM (
    SELECT record, intime, outtime, charttime, channel, valuenum,
        coalesce(valuenum{bounds})::DOUBLE AS number,
        if(itemid = '{fahrenheit}', (number - 32) / 1.8, number) AS reading,
        reading BETWEEN low AND high AS is_valid
    FROM {table} JOIN items USING (itemid) JOIN stays USING ({key})
)
WHERE reading IS NOT NULL AND hour > -{window} AND charttime::TIMESTAMP < outtime GROUP BY ALL"""
# A result outside the assay's range has no valuenum, and is text such as "GREATER THAN 21000."
BOUND = ", nullif(replace(regexp_extract({column}, '{pattern}', 1), ',', ''), '')"

WINDOWS = """SELECT record, hour + shift AS step, channel,
    if(bool_or(uses_max), max(maximum), sum(total)::DOUBLE / sum(valid_count)) AS reading
FROM hourly JOIN stays USING (record) JOIN (SELECT DISTINCT channel, uses_max FROM items)
    USING (channel), range({window}) AS shifts(shift)
WHERE valid_count > 0 AND step >= 0 AND step < hours GROUP BY ALL"""

THERAPY = f"""SELECT DISTINCT record, unnest(range(
    greatest(floor(epoch(starttime::TIMESTAMP - intime) / 3600), 0)::INT,
    least(floor(epoch(stoptime::TIMESTAMP - intime) / 3600) + {WINDOW_HOURS}, hours)::INT)) AS step
FROM prescriptions JOIN stays USING (hadm_id)
WHERE regexp_matches(lower(drug), '{ANTICOAGULANTS}')
    AND NOT regexp_matches(lower(drug), '{NOT_THERAPY}')
    AND starttime::TIMESTAMP <= stoptime::TIMESTAMP"""


def read(request: Request) -> Readings:
    import duckdb

    if len(request.files) > 1:
        raise DataError(f"name one copy of MIMIC-IV, not {format_list(request.files, 3)}")
    root = request.files[0].absolute().parent.parent
    with tempfile.TemporaryDirectory() as spill_directory:
        settings = SETTINGS | NO_EXTENSIONS | {"temp_directory": spill_directory}
        try:
            with duckdb.connect(config=settings) as database:
                return _read_cohort(database, root, request)
        except duckdb.Error as error:
            cause = str(error).splitlines()[0]
            raise DataError(f"cannot read MIMIC-IV in {root}: {cause}") from None


def _open_tables(database: Database, root: Path, *tables: str) -> None:
    for table in tables:
        files = [root / f"{table}.csv.gz", root / f"{table}.csv"]
        if (file := next(filter(Path.exists, files), None)) is None:
            raise DataError(f"MIMIC-IV's table {files[0]} is missing")
        dialect: dict[str, Any] = {"sep": ",", "quotechar": '"', "escapechar": '"', "header": True}
        # As text, since a guessed type can round a later value.
        database.read_csv(str(file), all_varchar=True, **dialect).create_view(Path(table).name)


def _read_cohort(database: Database, root: Path, request: Request) -> Readings:
    _open_tables(database, root, *REQUIRED_TABLES)
    if open_ids := database.sql("SELECT stay_id FROM icustays WHERE outtime IS NULL").fetchall():
        message = f"no outtime for the stays {format_list(key for (key,) in open_ids)}"
        request.notes.add_info(f"{message}; each ends with its last charted event")
    database.execute(STAYS.format(icustays=CLOSED_STAYS if open_ids else "icustays"))
    stays = database.sql("FROM stays ORDER BY record").df().set_index("stay_id")
    labels, label = None, request.options.label or "vte"
    if label in LABELS:  # otherwise it names a column of the user's own label file
        _open_tables(database, root, "hosp/diagnoses_icd" if label == "vte" else "hosp/admissions")
        labels = stays["hadm_id"].isin(database.sql(LABELS[label]).df()["hadm_id"]).astype(int)
    hours = stays["hours"].to_numpy(np.intp)
    offsets = compute_offsets(hours)
    channels = [*MEASURES, "hours_since_admission", "anticoagulant"]
    rows = np.full((hours.sum(), len(channels)), np.nan)
    _reduce_to_hours(database, request)
    windows = database.sql(WINDOWS.format(window=WINDOW_HOURS)).fetchnumpy()
    rows[offsets[windows["record"]] + windows["step"], windows["channel"]] = windows["reading"]
    rows[:, -2] = steps = np.arange(len(rows)) - offsets.repeat(hours)
    if is_included("anticoagulant", request.options):
        _open_tables(database, root, "hosp/prescriptions")
        treated, rows[:, -1] = database.sql(THERAPY).fetchnumpy(), 0
        rows[offsets[treated["record"]] + treated["step"], -1] = 1
    else:
        channels, rows = channels[:-1], rows[:, :-1]
    hour = UNITS["h"] / MICROSECOND
    times = stays["intime"].to_numpy("datetime64[us]").astype(float).repeat(hours) + steps * hour
    ids = stays.index.tolist()
    block = Block(ids, np.arange(len(ids)).repeat(hours), times, channels, rows)
    units = {name: each[1] for name, each in MEASURES.items()} | {"hours_since_admission": "h"}
    readings = Readings([block], TimeKind(True, MICROSECOND), stride=hour, order=ids, units=units)
    readings.subjects, readings.covariates = stays["subject_id"], stays[["age", "sex"]]
    readings.labels = labels
    return readings


def _reduce_to_hours(database: Database, request: Request) -> None:
    items = [
        (str(item), channel, *limits, aggregation == "max")
        for channel, (ids, _, limits, aggregation) in enumerate(MEASURES.values())
        for item in ids
    ]
    database.execute(SCHEMA)
    database.executemany("INSERT INTO items VALUES (?, ?, ?, ?, ?)", items)
    for table, key in (("chartevents", "stay_id"), ("labevents", "subject_id")):
        columns = [name for name in ("value", "comments") if name in database.view(table).columns]
        bounds = "".join(BOUND.format(column=name, pattern=BOUND_PATTERN) for name in columns)
        constants = {"window": WINDOW_HOURS, "fahrenheit": FAHRENHEIT_ITEM}
        database.execute(HOURLY.format(table=table, key=key, bounds=bounds, **constants))
    counts = """SELECT channel, sum(reading_count - valid_count), sum(bound_count)
        FROM hourly GROUP BY 1 ORDER BY 1"""
    for channel, outlier_count, bound_count in database.sql(counts).fetchall():
        name, (_, unit, (low, high), _) = list(MEASURES.items())[channel]
        for count, noun, outcome in (
            (outlier_count, "value", f"outside {low:g} to {high:g} {unit} read as missing"),
            (bound_count, "bound", "read as the limit itself"),
        ):
            if count:
                request.notes.add_info(f"{name}: {format_count(count, noun)} {outcome}")
