"""One synthetic cohort, written in each format, reads back equal."""

import gzip
import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from medarbor.errors import MedarborError
from medarbor.experiments.synthetic import synthetic_events
from medarbor.io.write import write_table
from medarbor.readers import ReadOptions, read_events

DRUGS = {"A02B": "Pantoprazole", "B01A": "Warfarin", "C03C": "Furosemide", "N02B": "Acetaminophen"}
KIND, CODE = pl.col("kind"), pl.col("code")
NAME = CODE.replace(DRUGS)


@pytest.fixture(scope="module")
def cohort():
    events = synthetic_events(25, seed=3).filter((KIND != "medication") | CODE.is_in(list(DRUGS)))
    return events.with_columns(
        patient_id=(pl.col("patient_id").rank("dense").cast(pl.Int64) + 2**60).cast(pl.String),
        visit_id=pl.struct("patient_id", "visit_id").rle_id().add(1).cast(pl.String),
    )


def visits(events):
    return events.select("patient_id", "visit_id", "time").unique(maintain_order=True)


def mimic3(events, folder, fourth=False):
    def save(name, frame):
        frame = frame.rename({"patient_id": "subject_id", "visit_id": "hadm_id"})
        if fourth:
            (folder / "hosp").mkdir(exist_ok=True)
            (folder / f"hosp/{name}.csv.gz").write_bytes(gzip.compress(frame.write_csv().encode()))
        else:
            frame.rename(str.upper).write_csv(folder / f"{name.upper()}.csv")

    code = {"icd_code": CODE, "icd_version": 9} if fourth else {"icd9_code": CODE}
    save("admissions", visits(events).rename({"time": "admittime"}))
    for name, kind in (("diagnoses_icd", "diagnosis"), ("procedures_icd", "procedure")):
        save(name, events.filter(kind == KIND).select("patient_id", "visit_id", seq_num="position", **code))
    save("prescriptions", events.filter(KIND == "medication").select("patient_id", "visit_id", drug=NAME))


def mimic4(events, folder):
    mimic3(events, folder, fourth=True)


def omop(events, folder, ending="csv"):
    def save(name, frame):
        getattr(frame, f"write_{ending}")(folder / f"{name}.{ending}")

    vocabulary = pl.col("system").replace({"ICD9PROC": "ICD9Proc", "ATC": "RxNorm"})
    concepts = events.select("system", "code").unique().with_row_index("concept_id", offset=1)
    named = {"vocabulary_id": vocabulary, "concept_code": CODE, "concept_name": NAME}
    save("concept", concepts.select("concept_id", **named))
    ids = {"person_id": pl.col("patient_id").cast(pl.Int64), "visit_occurrence_id": "visit_id"}
    save("visit_occurrence", visits(events).select(**ids, visit_start_date=pl.col("time").dt.date()))
    for name, kind, prefix, date in (
        ("condition_occurrence", "diagnosis", "condition", "condition_start_date"),
        ("procedure_occurrence", "procedure", "procedure", "procedure_date"),
        ("drug_exposure", "medication", "drug", "drug_exposure_start_date"),
    ):
        rows = events.filter(kind == KIND).join(concepts, on=["system", "code"])
        save(name, rows.select(**ids, **{f"{prefix}_concept_id": "concept_id", date: "time"}))


def omop_parquet(events, folder):
    omop(events, folder, "parquet")


def meds(events, folder):
    code = pl.when(KIND == "medication").then("MEDICATION//START//" + NAME)
    code = code.otherwise(KIND.str.to_uppercase() + "//ICD//9//" + CODE)
    rows = pl.concat(
        [
            visits(events).with_columns(code=pl.lit("HOSPITAL_ADMISSION//URGENT")),
            events.select("patient_id", "visit_id", pl.col("time").dt.offset_by("5h"), code=code),
        ]
    ).select("time", "code", subject_id=pl.col("patient_id").cast(pl.Int64), hadm_id="visit_id")
    (folder / "data").mkdir()
    for shard in range(2):
        rows.filter(pl.col("subject_id") % 2 == shard).write_parquet(folder / f"data/{shard}.parquet")


def resources(events, link):
    for patient, visit, time in visits(events).iter_rows():
        period = {"start": f"{time.isoformat()}Z"}
        yield {
            "resourceType": "Encounter",
            "id": visit,
            "subject": link("Patient", patient),
            "period": period,
        }
    for row in events.iter_rows(named=True):
        about = {
            "subject": link("Patient", row["patient_id"]),
            "encounter": link("Encounter", row["visit_id"]),
        }
        if row["kind"] == "medication":
            yield {
                "resourceType": "MedicationRequest",
                "medicationReference": link("Medication", row["code"]),
            } | about
        else:
            coding = {"system": "http://hl7.org/fhir/sid/icd-9-cm", "code": row["code"]}
            type = "Condition" if row["kind"] == "diagnosis" else "Procedure"
            yield {"resourceType": type, "code": {"coding": [coding]}} | about
    for code, name in DRUGS.items():
        yield {"resourceType": "Medication", "id": code, "code": {"text": name}}
    for patient in events["patient_id"].unique():
        yield {"resourceType": "Patient", "id": patient}


def fhir_bulk(events, folder):
    for resource in resources(events, lambda type, id: {"reference": f"{type}/{id}"}):
        with (folder / f"{resource['resourceType']}.ndjson").open("a") as file:
            print(json.dumps(resource), file=file)


def fhir_bundles(events, folder):
    for (patient,), own in events.group_by("patient_id"):
        entries = [
            {"resource": it}
            | ({"fullUrl": f"urn:uuid:{it['resourceType']}-{it['id']}"} if "id" in it else {})
            for it in resources(own, lambda type, id: {"reference": f"urn:uuid:{type}-{id}"})
        ]
        (folder / f"{patient}.json").write_text(json.dumps({"resourceType": "Bundle", "entry": entries}))


def claims(events, folder):
    number = pl.int_range(1, pl.len() + 1).over("visit_id", "kind").cast(pl.String)
    column = KIND.replace({"diagnosis": "ICD9_DGNS_CD_", "procedure": "ICD9_PRCDR_CD_"}) + number
    long = events.select(
        "code",
        column=column,
        DESYNPUF_ID="patient_id",
        CLM_ID="visit_id",
        CLM_FROM_DT=pl.col("time").dt.to_string("%Y%m%d"),
    )
    long.pivot("column", values="code").write_csv(folder / "claims.csv")


def csv_gz(events, folder):
    write_table([events], folder / "events.csv.gz")


def parquet(events, folder):
    write_table([events], folder / "events.parquet")


@pytest.mark.parametrize(
    ("write", "format", "has_positions"),
    [
        (mimic3, "mimic", True),
        (mimic4, "mimic", True),
        (omop, "omop", False),
        (omop_parquet, "omop", False),
        (meds, "meds", False),
        (fhir_bulk, "fhir", False),
        (fhir_bundles, "fhir", False),
        (claims, "claims", True),
        (csv_gz, "events", True),
        (parquet, "events", True),
    ],
)
def test_a_cohort_reads_back_equal(cohort, tmp_path, write, format, has_positions):
    events = cohort.filter(KIND != "medication") if format == "claims" else cohort
    write(events, tmp_path)
    dataset = read_events(tmp_path)
    assert (dataset.format, dataset.ledger.kept) == (format, events.height)
    ignored = [] if has_positions else ["position"]
    assert_frame_equal(dataset.public().drop(ignored), events.drop(ignored), check_row_order=False)


def test_a_folder_of_several_data_sets_is_refused(cohort, tmp_path):
    for name, write in (("a", mimic3), ("b", omop), ("c", mimic3)):
        (tmp_path / name).mkdir()
        write(cohort.head(20), tmp_path / name)
    with pytest.raises(MedarborError, match=r"several formats \(mimic, omop\)"):
        read_events(tmp_path)
    with pytest.raises(MedarborError, match="hold the table admissions"):
        read_events(tmp_path, ReadOptions(format="mimic"))
    with pytest.raises(MedarborError, match="ADMISSIONS"):
        read_events(tmp_path / "a/DIAGNOSES_ICD.csv")
    assert read_events(tmp_path, ReadOptions(format="omop")).public().height == 20


@pytest.mark.parametrize(("write", "table"), [(mimic3, "PRESCRIPTIONS.csv"), (omop, "drug_exposure.csv")])
@pytest.mark.parametrize("lines", [0, 1])
def test_an_empty_table_is_no_error(cohort, tmp_path, write, table, lines):
    write(cohort, tmp_path)
    (tmp_path / table).write_text("".join((tmp_path / table).read_text().splitlines()[:lines]))
    assert read_events(tmp_path).public().height == cohort.filter(KIND != "medication").height
