"""The studies of format 2, whose task held a `rule` or an onset's span, and an `eligibility`."""

from typing import Any

from medarbor.study.definition import END, Study
from medarbor.study.language import Code, Milestone
from medarbor.tasks.base import Task

_OF_ONSET = ("within", "at", "follow_up_until")
_OF_RULE = ("outcome", "at", "within", "gap", "follow_up_until")
_OF_ELIGIBILITY = (
    *("min_age", "max_age", "asked_from", "asked_until"),
    *("min_history", "visit_kind", "having", "lacking"),
)


def upgrade_task(task: dict[str, Any]) -> dict[str, Any]:
    task = dict(task)
    study = task.pop("eligibility", {}) | (task.pop("rule", None) or {})
    study |= {name: task.pop(name) for name in _OF_ONSET if name in task}
    if "outcome" in study:
        study["outcome"] = ",".join(study["outcome"])
    return task | {"study": study}


def could_be_stored(study: Study) -> bool:
    """Whether it uses nothing that came after format 2."""
    asks_at_visits = study.index_events in ((), (Milestone("admission"),), (Milestone("discharge"),))
    is_of_codes = all(isinstance(event, Code) for event in study.outcomes)
    return (
        study.given().keys() <= {*_OF_RULE, *_OF_ELIGIBILITY}
        and asks_at_visits
        and study.at != END
        and len(study.spans) < 2
        and (is_of_codes or study.outcome in ("death", "readmission"))
    )


def as_stored(task: Task) -> dict[str, Any]:
    """The fields that were set, as a checkpoint's digest had them."""
    stored, study = task.model_dump(exclude_defaults=True, exclude={"study"}), task.study.given()

    def those(names: tuple[str, ...]) -> dict[str, Any]:
        return {name: study[name] for name in names if name in study}

    if not could_be_stored(task.study):
        return stored | study
    if eligibility := those(_OF_ELIGIBILITY):
        stored["eligibility"] = eligibility
    if "outcome" in study:
        return stored | {"rule": those(_OF_RULE) | {"outcome": tuple(map(str, task.study.outcomes))}}
    return stored | those(_OF_ONSET)
