"""What `explain` prints."""

from textwrap import shorten
from typing import TYPE_CHECKING, Any

from medarbor.cli.printing import show_table
from medarbor.errors import printable

if TYPE_CHECKING:
    from medarbor.runs.explain.overall import Effect, Overall
    from medarbor.runs.explain.patient import Explanation


_NOTE = (
    "\nPoints are the probability with the code minus that without it anywhere in the record. Those in\n"
    "brackets are for its removal from one visit. They show what the model uses, not what causes illness."
)
_NOTE_ON_MOMENTS = (
    "\nPoints are the probability with a code or measurement minus that with it never recorded. They show\n"
    "what the model uses, not what causes illness."
)
_NOTE_ON_OVERALL = (
    "Points are the probability with an input minus that with it never recorded. Importance is their mean\n"
    "size over all patients. They show what the model uses, not what causes illness."
)
_INPUTS_SHOWN, _GROUPS_SHOWN = 20, 10


def show_explanation(explanation: "Explanation | Overall") -> None:
    from medarbor.runs.explain.overall import Overall

    if isinstance(explanation, Overall):
        _show_overall(explanation)
        return
    run, predictions = explanation.run, explanation.predictions
    _say(f"Predicting {run.task.title} for patient {explanation.patient_id}, by {run.name}")
    show_reasons(predictions)
    _show_paths(predictions)
    print(_NOTE_ON_MOMENTS if any("time" in prediction for prediction in predictions) else _NOTE)


def _show_overall(found: "Overall") -> None:
    run = found.run
    _say(f"What {run.name} relies on to predict {run.task.prediction}, in {found.patients:,} patients")
    groups = [effect for effect in found.effects if effect.level == "group"]
    singles = [effect for effect in found.effects if effect.level != "group"]
    for title, effects in (("test or code", singles[:_INPUTS_SHOWN]), ("group", groups[:_GROUPS_SHOWN])):
        if effects:
            print()
            show_table([title, "importance", "who has it", "direction", "points"], map(_effect_row, effects))
    if not found.effects:
        print("\nNo input moves its predictions.")
    print(f"\n{_NOTE_ON_OVERALL}")


def _effect_row(effect: "Effect") -> list[str]:
    shape = ", ".join(f"{points:+.1f} at {value:g}" for value, points in effect.shape.items())
    return [
        shorten(effect.name, 50, placeholder="...") + " (a leak?)" * effect.leak,
        f"{effect.importance:.2f}",
        f"{effect.share:.1%}",
        shorten(f"{effect.direction} {effect.label or ''}", 50, placeholder="..."),
        f"{shape} {effect.unit or ''}" if shape else f"{effect.points:+.1f}",
    ]


def show_reasons(explained: list[dict[str, Any]]) -> None:
    for prediction in explained:
        note = "" if prediction["selected"] else ", not in the recommended set"
        print()
        if "time" in prediction:
            note = f", asked at {_clock(prediction['time'])}"
        if "within" in prediction and prediction["system"] != "OUTCOME":  # an outcome's name has its span
            note = f" within {prediction['within']}{note}"
        _say(f"{prediction['rank']}. {_title(prediction)}: {prediction['score']:.1%}{note}")
        for reason in prediction["reasons"]:
            where = _latest(reason) if "time" in reason else _visits(reason["visits"])
            mark = ";" if reason.get("value") is None else ","
            _say(f"   {reason['points']:+6.1f}  {reason['kind']} {_title(reason)}{mark} {where}")
        if not prediction["reasons"]:
            print("   No single code of this patient moves it.")


def _latest(reason: dict[str, Any]) -> str:
    from medarbor.terminology.labs import show_value

    value = "" if reason["value"] is None else f"{show_value(reason['value'], reason['unit'])} "
    among = f", the latest of {reason['records']:,}" if reason["records"] > 1 else ""
    return f"{value}at {_clock(reason['time'])}{among}"


def _clock(time: str) -> str:
    return time.removesuffix("T23:59:59.999999")[: len("2024-01-31T14:30")].replace("T", " ")


def _visits(visits: list[dict[str, Any]]) -> str:
    shown = [visit for visit in visits if visit["points"] is not None] or visits[-1:]
    parts = []
    for visit in shown:
        notes = [f"{visit['points']:+.1f}"] if len(visits) > 1 and visit["points"] is not None else []
        if visit["contribution"] is not None:
            notes.append(f"RETAIN's logit {visit['contribution']:+.2f}")
        parts.append(f"{visit['visit']} ({', '.join(notes)})" if notes else str(visit["visit"]))
    earlier = f" and {len(visits) - len(shown)} earlier" if len(shown) < len(visits) else ""
    return f"visit{'s' * (len(visits) > 1)} {', '.join(parts)}{earlier}"


def _show_paths(explained: list[dict[str, Any]]) -> None:
    """For the strongest reason of each prediction, since all of them would bury the reasons themselves."""
    firsts = {_title(p["reasons"][0]): p["reasons"][0]["path"] for p in explained if p["reasons"]}
    if any(firsts.values()):
        print("\nAttention on the ontology, for each prediction's strongest reason (--json has all):")
    for path in filter(None, firsts.values()):
        print()
        for depth, step in enumerate(reversed(path)):
            _say(f"   {step['attention']:4.0%}  {'  ' * depth}{_title(step)}")


def _title(entry: dict[str, Any]) -> str:
    from medarbor.runs.explain.naming import title_of

    return title_of(entry["system"] or "", entry["code"], entry["name"] or "")


def _say(text: str) -> None:
    """Print text from the data, without the control characters that a terminal would obey."""
    print(printable(text))
