"""Spellings of ids, and identifier columns."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cotd

INPUTS = Path(__file__).parents[1] / "inputs"


def test_integer_and_float_ids_in_two_files_are_one_record():
    records = cotd.read([INPUTS / "ids-a.csv", INPUTS / "ids-b.csv"], id="id", time="hour")
    assert (records.ids.tolist(), records.rows.tolist()) == (["7"], [[60, 95], [61, 96]])


@pytest.mark.parametrize("spelling", ["100000.0", "100000.00", '"100000,0"', "1e+05", "1.000e+05"])
def test_spellings_of_an_id_in_one_file_are_one_record(spelling, write):
    records = cotd.read(write(f"id,time,hr\n100000,0,60\n{spelling},1,61\n"))
    assert (records.ids.tolist(), records.rows.tolist()) == (["100000"], [[60], [61]])


def test_other_ids_stay_distinct(write):
    ids = {"7", "007", "007.0", "7.1", "7.10", "7E0"}
    assert set(cotd.read(write("id,hr\n" + "".join(f"{key},1\n" for key in ids))).ids) == ids


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("12", "12.000", "'12.000' and '12'"),
        ("1234", '"1,234"', "'1,234' and '1234'"),
        ("12", "1.23457E+11", r"rounded the id '1.23457E\+11'"),
    ],
)
def test_ambiguous_ids_are_rejected(first, second, message, write):
    with pytest.raises(cotd.DataError, match=message):
        cotd.read(write(f"id,hr\n{first},60\n{second},61\n"))


@pytest.mark.parametrize(("in_data", "in_tables"), [("", ".0"), (".0", "")])
def test_auxiliary_tables_join_on_either_spelling(in_data, in_tables, write):
    data = write(f"id,time,hr,who\n12{in_data},0,60,5\n12{in_data},1,61,5.0\n13,0,70,5.0\n")
    records = cotd.read(
        data,
        subject="who",
        labels=write(f"id,died\n12{in_tables},1\n13,0\n", "labels.csv"),
        covariates=write(f"id,age\n12{in_tables},50\n13,60\n", "covariates.csv"),
        records=write(f"id\n12{in_tables}\n13\n", "records.csv"),
    )
    assert (records.ids.tolist(), records.subjects.tolist()) == (["12", "13"], ["5", "5"])
    assert (records.lengths.tolist(), records.labels.tolist()) == ([2, 1], [1, 0])
    assert records.covariates["age"].tolist() == [50, 60]


@pytest.mark.parametrize(("spelling", "message"), [("12.0", "one part.*'12'"), ("12.000", "'12'")])
def test_parts_of_a_store_cannot_split_a_record(spelling, message, write, tmp_path):
    parts = [cotd.read(write(f"id,hr\n{key},60\n")) for key in ("12", spelling)]
    with pytest.raises(cotd.DataError, match=message):
        cotd.write_store(parts, tmp_path / "store")


STAYS = [str(stay) for stay in range(1, 9)]
SUBJECTS = ["1"] * 4 + ["2"] * 4


def make_vitals(**columns):
    """Two patients with four stays each. `columns` have one value for each stay."""
    stays = pd.DataFrame({"stay": STAYS, **columns})
    return stays.merge(pd.DataFrame({"time": [0, 1], "hr": [60.5, 70.5]}), how="cross")


def read_stays(data, **options):
    return cotd.read(data, id="stay", **options)


@pytest.mark.parametrize(
    "name",
    [
        *("patient_id", "subject_id", "PatientID", "PATIENTID", "patient", "mrn", "Patient ID"),
        *("participant", "USUBJID", "pat_no", "Patient #", "NHS number", "id_patient", "Subject"),
    ],
)
def test_a_person_identifier_is_the_subject(name):
    records = read_stays(make_vitals(**{name: list(map(int, SUBJECTS))}))
    assert (records.channels, records.subjects.tolist()) == (["hr"], SUBJECTS)
    assert records.options.subject == name


@pytest.mark.parametrize("prefix", ["", "P"])
@pytest.mark.parametrize("layout", ["wide", "long", "melted", "separate"])
@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
def test_the_subject_is_found_in_every_layout(suffix, layout, prefix, tmp_path):
    expected = [prefix + subject for subject in SUBJECTS]
    wide = make_vitals(patient_id=expected if prefix else list(map(int, expected)))
    tables = {
        "wide": [wide],
        "long": [wide.melt(["stay", "time", "patient_id"])],
        "melted": [wide.melt(["stay", "time"]).astype({"value": str})],
        "separate": [make_vitals(), pd.DataFrame({"stay": STAYS, "patient_id": expected})],
    }[layout]
    for index, table in enumerate(tables):
        method = {".csv": table.to_csv, ".parquet": table.to_parquet, ".xlsx": table.to_excel}
        method[suffix](tmp_path / f"{index}{suffix}", index=False)
    records = read_stays(tmp_path)
    assert (records.channels, records.subjects.tolist()) == (["hr"], expected)


@pytest.mark.parametrize(("name", "subject"), [("patient_id", None), ("who", "who")])
@pytest.mark.parametrize(
    ("option", "columns"),
    [("labels", {"died": [0, 1] * 4}), ("covariates", {"age": 50}), ("records", {})],
)
def test_the_subject_is_found_in_an_auxiliary_table(option, columns, name, subject):
    table = pd.DataFrame({"stay": STAYS, name: SUBJECTS, **columns})
    records = read_stays(make_vitals(), subject=subject, **{option: table})
    assert records.subjects.tolist() == SUBJECTS
    assert list(records.covariates) == (["age"] if option == "covariates" else [])


def test_a_store_takes_subjects_from_a_later_label_table(tmp_path):
    cotd.write_store(read_stays(make_vitals()), tmp_path / "store")
    labels = pd.DataFrame({"stay": STAYS, "patient_id": SUBJECTS, "died": [0, 1] * 4})
    assert cotd.read(tmp_path / "store", labels=labels).subjects.tolist() == SUBJECTS


@pytest.mark.parametrize("name", ["hadm_id", "encounterID", "study_id", "pid", "id"])
def test_another_shared_identifier_needs_an_option(name):
    table = make_vitals(**{name: SUBJECTS})
    with pytest.raises(cotd.DataError, match=f"share one '{name}'.*--subject {name}"):
        read_stays(table)
    for option, expected in (("subject", SUBJECTS), ("exclude", STAYS)):
        records = read_stays(table, **{option: name})
        assert (records.channels, records.subjects.tolist()) == (["hr"], expected)


@pytest.mark.parametrize("name", ["row_id", "index", "X", "No.", "event_id", "caregiver_id"])
def test_row_numbers_and_unrelated_identifiers_are_not_inputs(name):
    table = make_vitals(hadm_id=range(8), site_id=3)
    table.insert(0, name, range(1, 17))
    covariates = pd.DataFrame({name: range(8), "stay": STAYS, "hospital_id": 3, "age": 50})
    records = read_stays(table, covariates=covariates)
    assert (records.channels, list(records.covariates)) == (["hr"], ["age"])
    assert records.subjects.tolist() == STAYS


def test_ordinary_columns_stay_channels():
    names = ["age", "weight", "lipid", "FLUID", "opioid", "uric_acid", "patient_age", "PT", "x"]
    records = read_stays(make_vitals(**dict.fromkeys(names, (1, 2) * 4)))
    assert (records.channels, records.subjects.tolist()) == ([*names, "hr"], STAYS)


def test_an_option_can_make_an_identifier_an_input_or_the_label():
    table = make_vitals(ett_id=7.5, site_id=3, class_id=[0, 1] * 4)
    records = read_stays(table, include=["ett_id"], covariates=["site_id"], label="class_id")
    assert (records.channels, list(records.covariates)) == (["ett_id", "hr"], ["site_id"])
    labels = pd.DataFrame({"stay": STAYS, "class_id": [0, 1] * 4})
    assert read_stays(make_vitals(), labels=labels).labels.tolist() == [0, 1] * 4


def test_person_identifiers_must_agree():
    table = make_vitals(patient_id=SUBJECTS, mrn=[f"M{subject}" for subject in SUBJECTS])
    assert read_stays(table).subjects.tolist() == SUBJECTS
    with pytest.raises(cotd.DataError, match=r"group the records differently.*--subject"):
        read_stays(make_vitals(patient_id=SUBJECTS, mrn=STAYS))
    with pytest.raises(cotd.DataError, match="'patient_id' changes within record '1'"):
        read_stays(make_vitals().assign(patient_id=np.arange(16)))
    with pytest.raises(cotd.DataError, match="no table has the subject column 'who'"):
        read_stays(table, subject="who")


def test_a_missing_subject_links_no_records():
    with pytest.warns(cotd.DataWarning, match="no subject for '7', '8'"):
        records = read_stays(make_vitals(patient=["a"] * 6 + ["NA"] * 2))
    assert records.subjects.tolist() == ["a"] * 6 + ["7", "8"]


@pytest.mark.parametrize("option", ["labels", "covariates"])
def test_a_table_of_patients_does_not_join_to_stays_with_the_same_numbers(option):
    patients = pd.DataFrame({"patient_id": [3, 4], "died": [0, 1]})
    with pytest.raises(cotd.DataError, match="needs a column 'stay'"):
        read_stays(make_vitals(patient_id=SUBJECTS), **{option: patients})


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"patient_id": [2, 1]}, [1, 1, 1, 1, 0, 0, 0, 0]),
        ({"hadm_id": [1, 2, 3, 4]}, [0, 0, 1, 1, 0, 0, 1, 1]),
        ({"patient_id": [1, 1, 2, 2], "hadm_id": [2, 1, 3, 4]}, [1, 1, 0, 0, 0, 0, 1, 1]),
    ],
)
def test_a_table_of_admissions_or_patients_joins_to_their_stays(keys, expected):
    vitals = make_vitals(patient_id=SUBJECTS, hadm_id=[1, 1, 2, 2, 3, 3, 4, 4])
    table = pd.DataFrame(keys).assign(died=lambda frame: frame.index % 2)
    assert read_stays(vitals, labels=table).labels.tolist() == expected
    assert read_stays(vitals, covariates=table).covariates.to_dict("list") == {"died": expected}


def test_a_table_of_admissions_does_not_join_by_patient():
    table = pd.DataFrame({"patient_id": [1, 2], "admission_id": [11, 13], "died": [0, 1]})
    with pytest.raises(cotd.DataError, match="needs a column 'stay'"):
        read_stays(make_vitals(patient_id=SUBJECTS), labels=table)


def test_later_files_are_read_like_the_first():
    table = make_vitals(patient_id=SUBJECTS, hadm_id=[1, 1, 2, 2, 3, 3, 4, 4])
    covariates = pd.DataFrame({"stay": STAYS, "site_id": 3, "age": 50})
    first = read_stays(table, covariates=covariates)
    for later, expected in ((table, SUBJECTS), (table.drop(columns="patient_id"), STAYS)):
        records = cotd.read(later, covariates=covariates, like=first)
        assert (records.channels, list(records.covariates)) == (["hr"], ["age"])
        assert records.subjects.tolist() == expected


def test_a_model_keeps_a_channel_that_has_an_identifier_name():
    like = cotd.Records.from_array(np.ones((1, 2, 2)), channels=["site_id", "hr"])
    assert read_stays(make_vitals(site_id=3), like=like).channels == ["site_id", "hr"]


@pytest.mark.parametrize("name", ["mrn", "admission_id"])
def test_a_file_with_several_records_needs_an_id(name):
    with pytest.raises(cotd.DataError, match=f"'{name}' changes within record.*--id"):
        cotd.read(pd.DataFrame({name: [1, 1, 2, 2], "time": range(4), "hr": 60}))


@pytest.mark.parametrize("spelling", ["Zoe\u0308", "Zoë\0"])
def test_ids_match_after_unicode_normalization(spelling, write):
    labels = write(f"id,died\n{spelling},1\n", "labels.csv")
    assert cotd.read(write("id,hr\nZoë,60\n"), labels=labels).labels.tolist() == [1]


def test_a_saved_model_reads_the_subject_of_later_files(quick, unseen, tmp_path):
    table = unseen.to_frame().pivot(index=["id", "time"], columns="channel", values="value")
    table = table.reset_index().assign(patient_id=lambda rows: pd.factorize(rows["id"])[0] // 4)
    quick().fit(cotd.read(table, step=1)).save(tmp_path / "model")
    records = cotd.read(table, like=cotd.load(tmp_path / "model"))
    assert (set(records.channels), len(set(records.subjects))) == (set(unseen.channels), 25)
