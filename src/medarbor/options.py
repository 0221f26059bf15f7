"""Every option beyond those of reading, declared once, for the command, Python and the service.

A class's docstring is the command's help, so this module imports nothing heavy.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from medarbor.errors import MedarborError, option

Device = Literal["auto", "cpu", "cuda"]
Paper = Literal["gbert", "hap"]

DEFAULT_MODEL = "arbor"
MOST_JOBS = 1024
TABLE_OPTIONS = (
    "labels",
    "split",
    "hierarchy",
    "interactions",
    "pretrain_data",
    "molecules",
    "drug_map",
    "lab_map",
)
"""The options that name a file of rows."""


def help_of(group: type, name: str) -> str:
    """What a group's docstring, or that of a group that it extends, says of an option."""
    text = "".join(each.__doc__ or "" for each in group.__mro__)
    found = re.search(rf"\n( *){name}\n((?:\1 +.*\n)+)", text)
    return " ".join(found[2].split()) if found else ""


def input_files(*groups: object) -> list[object]:
    """The files that some options name, which no output may replace."""
    found: list[object] = []
    for group in groups:
        for name, value in vars(group).items():
            if (
                isinstance(value, Path)
                or name in TABLE_OPTIONS
                or (name == "study" and str(value).endswith(".toml"))
            ):
                found += value if isinstance(value, tuple) else [value]
    return found


def at_least_one(**values: int | None) -> None:
    for name, value in values.items():
        if value is not None and value < 1:
            raise MedarborError(f"{option(name)} must be at least 1, but is {value}.", option=name)


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**63:
        raise MedarborError(
            f"{option('seed')} must be 0 or a positive number below 2^63, but is {seed}.", option="seed"
        )


@dataclass(frozen=True)
class WorkOptions:
    """Where the work is done. None of these changes a result.

    Parameters
    ----------
    jobs
        How many shards of patients are worked on at once, and in a comparison or a search, how many runs.
        By default as many as the cores allow.
    cluster
        Work on the shards on this Dask cluster, such as tcp://10.0.0.5:8786. It is sent the patients' rows.
    work_dir
        Where shards wait when memory cannot hold them. By default the system's temporary folder.
    """

    jobs: int | None = None
    cluster: str | None = None
    work_dir: Path | None = None

    def __post_init__(self) -> None:
        at_least_one(jobs=self.jobs)
        if self.jobs is not None and self.jobs > MOST_JOBS:
            raise MedarborError(f"{option('jobs')} is limited to {MOST_JOBS:,}.", option="jobs")
        if self.cluster is not None and not self.cluster.strip():  # Dask would start a cluster of its own
            raise MedarborError(f"{option('cluster')} is blank.", "Give an address.", option="cluster")


@dataclass(frozen=True)
class LabelOptions:
    """What labels need, beside the data and the study.

    Parameters
    ----------
    hierarchy
        A hierarchy as [SYSTEM=]FILE: AHRQ's multi-level CCS, or a table of child and parent. May be repeated.
    """

    hierarchy: tuple[str, ...] = ()


@dataclass(frozen=True)
class CohortOptions(LabelOptions):
    """What to learn from, beside the data itself.

    Parameters
    ----------
    interactions
        A table of interacting pairs of ATC classes.
    pretrain_data
        For gbert: a second data set whose visits pre-training also draws on.
    translate
        Translate ICD codes to one version by the GEMs.
    rollup
        Predict groups of diagnoses or procedures instead of exact codes.
    top_codes
        Keep only the training patients' N most frequent codes of each kind.
    min_visits
        Leave out patients with fewer visits. G-BERT's pre-training still uses them.
    split_by_time
        Train on the patients who came first and test on those who came last.
    test_from
        Test on the patients who first came on or after this date, and learn only from before it.
    hide_current_codes
        For medication: hide the visit's own diagnoses and procedures, which are often coded at discharge.
    molecules
        For safedrug: a table of ATC codes and their structures as SMILES.
    max_rows
        For a quick trial: of a whole record with more rows than this, use a sample of the patients.
    """

    interactions: Path | None = None
    pretrain_data: Path | None = None
    translate: Literal["icd9", "icd10"] | None = None
    rollup: Literal["category", "ccs", "ccsr"] | None = None
    top_codes: int | None = None
    min_visits: int = 1
    split_by_time: bool = False
    hide_current_codes: bool = False
    test_from: str | None = None
    molecules: Path | None = None
    max_rows: int | None = None

    def __post_init__(self) -> None:
        at_least_one(top_codes=self.top_codes, min_visits=self.min_visits, max_rows=self.max_rows)
        if self.split_by_time and self.test_from:
            raise MedarborError(
                f"{option('split_by_time')} and {option('test_from')} each make a split. Use one of the two."
            )


@dataclass(frozen=True)
class Conditions:
    """Who is asked. Each condition looks only at what is known by the question.

    Parameters
    ----------
    min_age
        Ask only those who are at least this many years old.
    max_age
        Ask only those who are at most this many years old.
    asked_from
        Ask only on or after this date.
    asked_until
        Ask only on or before this date.
    min_history
        Ask only after at least this much unbroken enrolment or, with none, of record, such as 1y.
    visit_kind
        Ask at inpatient, emergency, outpatient or other visits, in place of stays. May be repeated.
    having
        Ask only those who have had one of these events. Repeat it to require several.
    lacking
        Ask only those who have had none of these events.
    """

    min_age: float | None = None
    max_age: float | None = None
    asked_from: str | None = None
    asked_until: str | None = None
    min_history: str | None = None
    visit_kind: tuple[str, ...] = ()
    having: tuple[str, ...] = ()
    lacking: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class StudyOptions(Conditions):
    """What is asked, and when. Commas between events mean "any of".

    Parameters
    ----------
    outcome
        The event to predict: death, readmission, icu, icu-discharge, discharge, a code such as ICD10CM:I50, a
        result such as "creatinine>=2", or a change such as "creatinine rises 0.3 in 48h".
    outcome_name
        What to call the outcome in answers and reports.
    at
        When to ask: at an event, perhaps with an offset as in icu+24h, or on a date. A prediction is at the
        run's own moments, or with `end` at the end of each record.
    first
        Ask only at each patient's first such event.
    every
        Ask again at this step, such as 6h, while the stay or the follow-up lasts, until the outcome.
    within
        How far ahead to look, such as 48h or 30d, or several spans: 1y,3y,5y. Without it, the same stay.
    gap
        Ask only those who are still at risk this long after the question.
    washout
        Leave out only those who had the outcome this lately. Without it, any earlier code or result excludes.
    competing
        Events that end the chance of the outcome, as death always does.
    follow_up_until
        The date up to which every patient was followed.
    """

    outcome: str | None = None
    outcome_name: str | None = None
    at: str | None = None
    first: bool | None = None
    every: str | None = None
    within: str | None = None
    gap: str | None = None
    washout: str | None = None
    competing: str | None = None
    follow_up_until: str | None = None


@dataclass(frozen=True, kw_only=True)
class QuestionOptions(StudyOptions):
    """A study, and the tables that go with it.

    Parameters
    ----------
    study
        A TOML file of these options, a run's folder, or a shipped study such as readmission. Flags win.
    labels
        For an outcome: a table of patient_id, time, and label or duration and event; or MEDS's label table.
    split
        A table of patient_id and split, in place of the data's own split. Other patients are left out.
    """

    study: str | None = None
    labels: Any = None
    split: Any = None


@dataclass(frozen=True)
class TrainingOptions:
    """How a training is carried out.

    Parameters
    ----------
    seed
        Decides the split and all randomness of training.
    threads
        How many CPU threads to train on; all by default.
    device
        Where to train; auto takes a GPU if there is one.
    overwrite
        Replace a run that is already in the folder.
    resume
        Go on from the checkpoint of a stopped run.
    time_limit
        End with a finished predictor within this time, such as 90s, 10m or 2h, by training on less.
    init
        A saved run to go on from, such as a pre-trained encoder, or a run from another hospital or task.
    """

    seed: int = 0
    threads: int | None = None
    device: Device = "auto"
    overwrite: bool = False
    resume: bool = False
    time_limit: str | float | None = None
    init: Path | None = None

    def __post_init__(self) -> None:
        check_seed(self.seed)
        self.seconds()

    def seconds(self) -> float:
        """The time limit, which may be infinite. A bare number is seconds."""
        if self.time_limit is None:
            return math.inf
        found = re.fullmatch(r"(\d+\.?\d*) *(|s|sec|m|min|h)", str(self.time_limit).strip().lower())
        if not found or not float(found[1]):
            raise MedarborError(
                f"{option('time_limit')} {self.time_limit} is no length of time. Write 90s, 10m or 2h."
            )
        return float(found[1]) * {"m": 60, "h": 3600}.get(found[2][:1], 1)


@dataclass(frozen=True)
class SetOptions:
    """How recommended sets are chosen.

    Parameters
    ----------
    recall
        Select sets with this expected recall, such as 0.9.
    interactions
        A table of interacting pairs of ATC classes, to flag and count them.
    interaction_penalty
        The probability that a class must have to spare for each selected class it interacts with: from 0
        (ignore interactions) to 1 (allow none).
    """

    recall: float | None = None
    interactions: Path | None = None
    interaction_penalty: float = 0.0

    def __post_init__(self) -> None:
        if self.recall is not None and not 0 < self.recall < 1:
            raise MedarborError(
                f"{option('recall')} must lie between 0 and 1, such as 0.9, but is {self.recall:g}."
            )
        if not self.interaction_penalty >= 0:
            raise MedarborError(
                f"{option('interaction_penalty')} must be 0 or more, but is {self.interaction_penalty:g}."
            )


@dataclass(frozen=True)
class PredictOptions(SetOptions):
    """Which answers are given.

    Parameters
    ----------
    top
        Give the best K labels, selected or not, instead of the selected ones.
    new_only
        Rank only what the patient has not had before.
    stopped
        For medication: also give the last visit's classes that are not selected.
    every_visit
        Answer each question that evaluate scores, with the best 300 labels unless --top says otherwise.
    """

    top: int | None = None
    new_only: bool = False
    stopped: bool = False
    every_visit: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least_one(top=self.top)
        if self.interaction_penalty and self.recall is not None:
            raise MedarborError(
                f"{option('interaction_penalty')} would break the promise of {option('recall')}. Use one of "
                "the two."
            )
        if self.stopped and self.new_only:
            raise MedarborError(
                f"{option('new_only')} leaves out every class that {option('stopped')} would add. Use one "
                "of the two."
            )


@dataclass(frozen=True)
class ExplainOptions:
    """What is explained.

    Parameters
    ----------
    top
        Explain the best K predictions.
    codes
        Explain these predictions instead, whatever their rank.
    reasons
        How many of the patient's codes to show for each prediction.
    """

    top: int | None = 5
    codes: tuple[str, ...] = ()
    reasons: int = 5

    def __post_init__(self) -> None:
        at_least_one(top=self.top, reasons=self.reasons)


@dataclass(frozen=True)
class Averaging:
    """Which questions are scored, and how they are averaged.

    Parameters
    ----------
    first_visits
        For medication: also score each patient's first visit.
    per_patient
        Average within each patient first.
    """

    first_visits: bool = False
    per_patient: bool = False


@dataclass(frozen=True)
class Scoring(SetOptions, Averaging):
    """How a predictor is scored.

    Parameters
    ----------
    include_trained
        Also score the patients whom the run learnt from, which flatters it.
    """

    include_trained: bool = False


@dataclass(frozen=True, kw_only=True)
class ManyRuns:
    """How many runs share the machine.

    Parameters
    ----------
    threads
        How many CPU threads each run trains on.
    device
        Where to train; auto takes a GPU if there is one.
    overwrite
        Replace what is at the outputs. A comparison then trains its finished runs again.
    """

    threads: int = 1
    device: Device = "auto"
    overwrite: bool = False

    def __post_init__(self) -> None:
        at_least_one(threads=self.threads)


@dataclass(frozen=True, kw_only=True)
class ComparisonOptions(ManyRuns, Averaging):
    """How a comparison is carried out.

    Parameters
    ----------
    seeds
        How many seeds to run, from 0 up. Each has its own split, unless the data fixes one.
    folds
        Cross-validate by patient in so many folds, with one seed each, so that every patient is tested once.
    validation
        Score the validation patients, for choosing between models without touching the test patients.
    learning_curve
        For an outcome: repeat the comparison with the labels of only 250, 1,000, 4,000... patients.
    label_counts
        Other numbers of labelled patients for the learning curve. May be repeated.
    """

    seeds: int = 3
    folds: int | None = None
    validation: bool = False
    learning_curve: bool = False
    label_counts: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least_one(seeds=self.seeds, label_counts=min(self.label_counts, default=1))
        if self.label_counts and not self.learning_curve:
            raise MedarborError(
                f"{option('label_counts')} is for a learning curve.", f"Add {option('learning_curve')}."
            )
        if self.folds is not None and not 2 <= self.folds <= 100:
            raise MedarborError(f"{option('folds')} must be from 2 to 100, but is {self.folds}.")


@dataclass(frozen=True, kw_only=True)
class TuningOptions(ManyRuns):
    """How a search is carried out.

    Parameters
    ----------
    trials
        How many settings to try, the defaults among them.
    seed
        Decides the split, the trials and all randomness of training.
    """

    trials: int = 20
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least_one(trials=self.trials)
        check_seed(self.seed)
        if self.trials > 10_000:
            raise MedarborError(f"{option('trials')} is limited to 10,000, but is {self.trials:,}.")


@dataclass(frozen=True)
class OutsideOptions:
    """How predictions from elsewhere are scored.

    Parameters
    ----------
    seed
        The seed of the split that they were made for, where neither the data nor --split gives one.
    threshold
        For medication: the score that selects a class, where the table has no column `selected`.
    per_patient
        Average within each patient first.
    log_odds
        The scores are log-odds. Without this, scores outside 0 to 1 are only ranked, as a points score is.
    """

    seed: int = 0
    threshold: float = 0.5
    per_patient: bool = False
    log_odds: bool = False

    def __post_init__(self) -> None:
        check_seed(self.seed)
        if not 0 < self.threshold < 1:
            raise MedarborError(f"{option('threshold')} must lie between 0 and 1, but is {self.threshold:g}.")
