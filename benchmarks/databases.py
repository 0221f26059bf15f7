"""Convert one generated OMOP data set from CSV files and from each kind of database.

    python -m benchmarks.databases FOLDER EVENTS [--sources csv sqlite duckdb ADDRESS]

ADDRESS is that of an empty PostgreSQL database, which is filled with psql. There are ten conditions a visit,
three visits a patient, and as many concepts as events.
"""

import argparse
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import duckdb

from benchmarks.measure import medarbor

_FILES = ["csv", "sqlite", "duckdb"]
_DAY = "DATE '2010-01-01' + (i // {0} % 3 * 90)::INT"
_TABLES = {
    "visit_occurrence": f"""i // 3 AS person_id, i AS visit_occurrence_id,
        {_DAY.format(1)} AS visit_start_date, visit_start_date + 3 AS visit_end_date FROM range($1 // 10)""",
    "condition_occurrence": f"""i AS condition_occurrence_id, i // 30 AS person_id,
        i // 10 AS visit_occurrence_id, (1 + hash(i) % 5000 * 7)::INT AS condition_concept_id,
        {_DAY.format(10)} AS condition_start_date, 0 AS condition_source_concept_id,
        'S' || condition_concept_id AS condition_source_value FROM range($1)""",
    "concept": """i AS concept_id, 'The name of concept ' || i AS concept_name, 'Condition' AS domain_id,
        'SNOMED' AS vocabulary_id, (100000 + i)::TEXT AS concept_code FROM range($1)""",
}


def generate(folder: Path, events: int, sources: list[str]) -> None:
    (folder / "csv").mkdir(parents=True)
    with duckdb.connect(folder / "duckdb") as duck, closing(sqlite3.connect(folder / "sqlite")) as lite:
        duck.execute("SET enable_progress_bar = false")
        for name, query in _TABLES.items():
            duck.execute(f"CREATE TABLE {name} AS SELECT {query} AS numbers(i)", [events])
            duck.table(name).write_csv(str(file := folder / "csv" / f"{name}.csv"))
            columns = [f"{column} {type}" for column, type, *_ in duck.sql(f"DESCRIBE {name}").fetchall()]
            create = f"CREATE TABLE {name} ({', '.join(columns)})"
            if "sqlite" in sources:
                lite.execute(create)
                rows = duck.execute(f"SELECT COLUMNS(*)::TEXT FROM {name}")
                while batch := rows.fetchmany(100_000):
                    lite.executemany(f"INSERT INTO {name} VALUES ({','.join('?' * len(columns))})", batch)
                lite.commit()
            for address in set(sources).difference(_FILES):
                steps = [create, f"COPY {name} FROM STDIN CSV HEADER", f"VACUUM ANALYZE {name}"]
                with file.open() as text:
                    subprocess.run(
                        ["psql", "-q", address, *(f"-c{it}" for it in steps)], stdin=text, check=True
                    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("events", type=int)
    parser.add_argument("--sources", nargs="+", default=_FILES)
    given = parser.parse_args()
    if not given.folder.exists():
        generate(given.folder, given.events, given.sources)
    for source in given.sources:
        name, data = (source, given.folder / source) if source in _FILES else ("postgresql", source)
        cost = medarbor("convert", data, "--out", given.folder / "events.parquet", "--overwrite")
        print(f"{name}: {cost.seconds:.1f} CPU s, {cost.mebibytes:,.0f} MiB", flush=True)
