"""A regression as a table from which a spreadsheet gives its risks. docs/explaining.md has the recipe."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from medarbor.features.batch import AGE, BORN, FEMALE, MALE
from medarbor.features.ragged import Floats
from medarbor.features.record import UNIT, split_unit
from medarbor.features.vocabulary import ROOT
from medarbor.models.baselines.cox import Cox
from medarbor.models.baselines.logistic import Logistic, LogisticRisk, Regression
from medarbor.models.encoders.summaries import USUAL_DISTANCE
from medarbor.models.heads.card import Card
from medarbor.models.heads.summary_table import PERIOD_MARK
from medarbor.runs.explain.naming import titles_of
from medarbor.runs.manifest import Adjustment
from medarbor.runs.trained import TrainedModel
from medarbor.targets.metrics.calibration import Calibration
from medarbor.targets.metrics.risk import SURE
from medarbor.terminology.labs import show_unit, test_of_node

Row = dict[str, Any]
COLUMNS = {
    **dict.fromkeys(["term", "unit"], pl.String),
    **dict.fromkeys(["coefficient", "competing_coefficient"], pl.Float64),
    "shape": pl.String,
    **dict.fromkeys(["low", "high", "centre", "scale"], pl.Float64),
    **dict.fromkeys(["statistic", "code"], pl.String),
    **dict.fromkeys(["hours", "result_low", "result_high", "possible_low", "possible_high"], pl.Float64),
    **dict.fromkeys(["within", "label", "formula", "includes"], pl.String),
}
_FORMULAS = {
    "linear": "coefficient * (MEDIAN(low, x, high) - centre)",
    "log": "coefficient * LN(1 + x)",
    "asinh": "coefficient * ASINH((MEDIAN(low, x, high) - centre) / scale)",
    "distance": f"coefficient * (ABS(ASINH((MEDIAN(low, x, high) - centre) / scale)) - {USUAL_DISTANCE})",
}
_WORDS = {
    "count": "number recorded",
    "principal": "number as the principal code",
    "log days since": "LN(1/24 + days since the latest)",
    "last": "latest",
    "least": "lowest",
    "greatest": "highest",
    "change": "latest minus first",
    "last change": "latest minus the one before",
    "spread": "standard deviation",
    "trend": "slope over time, times the standard deviation of the times",
}
_OF_QUESTION = {
    "age": ("Age", "years"),
    "female": ("Female sex (1 or 0)", None),
    "days since the index event": ("Time since the index event", "days"),
}
_ONE_RESULT = ("last", "first", "least", "greatest")
_LONGEST_CELL = 32_000
"""Of what a spreadsheet can hold."""
_CHAINED = "; risk by a span = 1 - PRODUCT(1 - chance) over the spans up to it"


def coefficients(run: TrainedModel) -> pl.DataFrame | None:
    """None unless the model is a regression. Any recalibration is folded in.

    term                 unit   coefficient  shape   low  high  centre  statistic  code
    Intercept                   -2.31                                   intercept
    Age                  years   0.028       linear  21   90    67      age
    Creatinine, latest   mg/dL   0.41        linear  1    4.2   1       last       TEST:creatinine
    """
    model, unchanged = run.model, Adjustment(slope=1, shifts=[0.0] * run.model.schema.labels.size)
    adjustment = run.manifest.adjustments.get(run.name, unchanged)
    if isinstance(model, Logistic):
        rows = _for_labels(run, model, adjustment)
    elif isinstance(model, LogisticRisk):
        rows = _for_logistic(run, model, adjustment)
    elif isinstance(model, Cox):
        rows = _for_cox(run, model, adjustment)
    else:
        return None
    return pl.DataFrame(rows, COLUMNS)


def _calibrated(run: TrainedModel, adjustment: Adjustment) -> tuple[float, list[float]]:
    """An outcome's calibration is a line in the log-odds: its slope, and each period's intercept."""
    calibration = run.calibrator.strata[0].calibration
    at_0, at_1 = calibration.log_odds(np.array([0.0, 1.0]))
    shifts = adjustment.shifts[0] + np.array(run.calibrator.period_shifts)
    return float((at_1 - at_0) * adjustment.slope), (at_0 + (at_1 - at_0) * shifts).tolist()


def _spans(run: TrainedModel) -> list[str | None]:
    return [str(span) for span in run.model.schema.spans] or [None]


def _constant(statistic: str, value: float, **more: Any) -> Row:
    return {"term": statistic.capitalize(), "statistic": statistic, "coefficient": value, **more}


def _for_logistic(run: TrainedModel, model: LogisticRisk, adjustment: Adjustment) -> Iterator[Row]:
    slope, intercepts = _calibrated(run, adjustment)
    *weights, level = model.fitted["weights"].tolist()
    is_chained = len(intercepts) > 1
    marks = weights[-len(intercepts) :] if is_chained else [0.0]
    formula = "1 / (1 + EXP(-(coefficient + the sum of the terms)))"
    formula = f"chance = {formula}{_CHAINED}" if is_chained else f"risk = {formula}"
    for span, intercept, mark in zip(_spans(run), intercepts, marks, strict=True):
        value = intercept + slope * (level + PERIOD_MARK * mark)
        yield _constant("intercept", value, within=span, formula=formula)
    yield from _Terms(model, run.may_show).rows(coefficient=slope * np.array(weights))


def _for_cox(run: TrainedModel, model: Cox, adjustment: Adjustment) -> Iterator[Row]:
    """The coefficients stay log hazard ratios, so the calibration has rows of its own."""
    (own, other), hazards = model.fitted["weights"], model.fitted["hazards"]
    competes, spans = bool(hazards[1].any()), _spans(run)
    competing = {"competing_coefficient": other} if competes else {}
    yield from _Terms(model, run.may_show).rows(coefficient=own, **competing)

    formula = "incidence = 1 - EXP(-EXP(the sum of the terms) * SUM(coefficient up to this row))"
    if competes:
        formula = (
            "a = coefficient * EXP(the sum of the terms); b = the same with competing_coefficient; incidence "
            "= SUM(EXP(-SUM(a + b of earlier rows)) * (1 - EXP(-(a + b))) * a / (a + b)) up to this row"
        )
    for span, steps in zip(spans, hazards.transpose(1, 2, 0), strict=True):
        steps = steps[steps.any(1)] if competes and steps.any() else steps.sum(0, keepdims=True)
        for of_outcome, of_other in steps.tolist():
            competing_hazard = {"competing_coefficient": of_other} if competes else {}
            yield _constant("baseline hazard", of_outcome, within=span, formula=formula, **competing_hazard)

    slope, intercepts = _calibrated(run, adjustment)
    share = "(incidence - the span before's) / (1 - the span before's)" if len(spans) > 1 else "incidence"
    formula = f"q = MEDIAN(low, {share}, high); y = coefficient * LN(q / (1 - q))"
    yield _constant("calibration slope", slope, low=SURE, high=1 - SURE, formula=formula)
    formula = "1 / (1 + EXP(-(coefficient + y)))"
    formula = f"chance = {formula}{_CHAINED}" if len(spans) > 1 else f"risk = {formula}"
    for span, intercept in zip(spans, intercepts, strict=True):
        yield _constant("calibration intercept", intercept, within=span, formula=formula)


@dataclass
class _Terms:
    """The columns that a regression's `scale` makes of its summaries, in plain names and units."""

    model: Regression
    may_show: Callable[[str], bool]

    def __post_init__(self) -> None:
        self.variables = self.model.schema.variables
        self.titles = titles_of(self.model.schema, self.variables.nodes, self.may_show)

    def rows(self, **weights: Floats) -> list[Row]:
        """`weights` gives each column of coefficients, for the columns as the model scales them."""
        found: list[Row] = []
        for column, (feature, factor, shape) in enumerate(self._shapes()):
            values = {name: float(each[column]) * factor for name, each in weights.items()}
            if any(values.values()):
                row = self._summary(feature, shape) | values | {"formula": _FORMULAS[shape["shape"]]}
                found.append(row | {"term": f"{row['term']}{_side(row)}"})
        return sorted(found, key=lambda row: row["term"])

    def _shapes(self) -> Iterator[tuple[int, float, Row]]:
        """For each column: its summary, what its weight is multiplied by, and its shape."""
        scale, summaries = self.model.scale, self.model.summaries
        if isinstance(scale, Card):
            for feature, (low, high, centre, spread) in zip(scale["features"], scale["table"].T, strict=True):
                yield feature, 1 / spread, {"shape": "linear", "low": low, "high": high, "centre": centre}
            return
        factors = np.where(summaries.are_age_or_sex, scale["age_and_sex"], 1).tolist()
        for shape in ("asinh", "distance"):
            for feature, (is_count, limits) in enumerate(
                zip(summaries.are_counts, scale["table"].T, strict=True)
            ):
                low, centre, high, spread = map(_short, limits)
                if is_count:
                    yield feature, (shape == "asinh") / np.log(2) / max(centre, 1), {"shape": "log"}
                else:
                    limited = {"low": low, "high": high, "centre": centre, "scale": spread or 1.0}
                    yield feature, factors[feature], {"shape": shape, **limited}

    def _summary(self, feature: int, shape: Row) -> Row:
        statistic, node, days = self.model.summaries.definition(feature)
        if node is None:
            term, unit = _OF_QUESTION[statistic]
            return shape | {"term": term, "unit": unit, "statistic": statistic}
        statistic = "log days since" if statistic == "days since" else statistic
        code, hours = self.variables.nodes[node], round(days * 24) if np.isfinite(days) else None
        is_any = statistic == "count" and bool(shape.get("high") == 1)
        words = "any recorded" if is_any else _WORDS.get(statistic, statistic)
        row = shape | {
            "term": f"{self.titles[code]}, {words}{_window(hours)}{' (1 or 0)' * is_any}",
            "statistic": statistic,
        }
        row |= {"hours": hours, "code": self._code(node), "includes": self._members(node)}
        if (test := test_of_node(code)) and code == test.node:
            row["possible_low"], row["possible_high"] = test.possible
        unit = show_unit(split_unit(code)[1] or "") if self.may_show(code) else ""
        if statistic in ("count", "principal", "log days since"):
            return row | {"unit": f"results in {unit}" if unit and UNIT in code else None}
        row["unit"] = unit or None
        low, _, high, _ = map(_short, self.model.summaries.ranges["table"][:, node])
        if statistic in _ONE_RESULT:
            return row | {"low": max(low, row["low"]), "high": min(high, row["high"])}
        return row | {"result_low": low, "result_high": high}

    def _code(self, node: int) -> str | None:
        code = self.variables.nodes[node]
        return split_unit(code)[0] if code != ROOT and self.may_show(code) else None

    def _members(self, node: int) -> str | None:
        """The recorded codes under a group."""
        lineages = self.variables.lineages
        if node < self.variables.size:
            return None
        members = lineages.rows[lineages.values == node]
        recorded = map(self._code, members[members < self.variables.size].tolist())
        codes = dict.fromkeys(code for code in recorded if code and code not in (AGE, BORN, FEMALE, MALE))
        listed = " | ".join(codes)
        return listed if len(listed) < _LONGEST_CELL else f"{len(codes):,} codes: see vocabulary.parquet"


def _side(row: Row) -> str:
    """What tells two terms of one summary apart."""
    if row["shape"] == "distance":
        return ", distance from the centre"
    if row["shape"] != "linear" or row["statistic"] in ("count", "female"):
        return ""
    return {row["low"]: ", above {:g}", row["high"]: ", below {:g}"}.get(row["centre"], "").format(
        row["centre"]
    )


def _window(hours: int | None) -> str:
    if hours is None:
        return ""
    return f" in the last {hours // 24:,} days" if hours > 48 else f" in the last {hours} h"


def _short(value: np.float32) -> float:
    """7.35 as it was typed, and not as 7.349999904. A summary of 0 is held as 1e-20."""
    return round(float(str(value)), 18)


def _for_labels(run: TrainedModel, model: Logistic, adjustment: Adjustment) -> Iterator[Row]:
    """Each label has a regression of its own, and all share the calibration."""
    schema, inputs = model.schema, list(model.inputs())
    labels = schema.labels.nodes[: schema.labels.size]
    titles = titles_of(schema, [*labels, *(node for _, node in inputs)], run.may_show)
    weights = model.weights.cpu().double().numpy() * adjustment.slope
    terms = [
        {
            "term": f"{titles[node]}, visits with it among the last {model.config.window}"
            + (" before this one" if schema.task.lags(kind) else ""),
            "shape": "linear",
            "statistic": "earlier visits" if schema.task.lags(kind) else "visits",
            "code": node if run.may_show(node) else None,
            "formula": "coefficient * x",
        }
        for kind, node in inputs
    ]
    rates = model.base_rates().tolist()
    for number, (node, place) in enumerate(zip(labels, model.label_places.tolist(), strict=True)):
        label = {"label": node if run.may_show(node) else titles[node]}
        level = adjustment.shifts[number] + (
            weights[-1, place] if place >= 0 else rates[number] * adjustment.slope
        )
        row = _constant("intercept", level, formula="score = coefficient + the sum of the label's terms")
        yield row | label | {"term": f"Intercept for {titles[node]}"}
        for i in np.flatnonzero(weights[:-1, place]).tolist() if place >= 0 else ():
            yield terms[i] | label | {"coefficient": weights[i, place]}
    strata = run.calibrator.strata
    for visits, stratum in zip(
        ["later visits", "first visits"] if strata[1:] else ["all"], strata, strict=False
    ):
        yield from (row | {"label": visits} for row in _pieces(stratum.calibration))


def _pieces(calibration: Calibration) -> Iterator[Row]:
    """A piecewise linear map, as an intercept and a term for each piece. Its slope is 1 beyond its knots."""
    knots, values = calibration.knots, calibration.values
    formula = "probability = 1 / (1 + EXP(-(coefficient + the sum of the calibration slopes' terms)))"
    yield _constant("calibration intercept", values[0], formula=formula)
    slopes = [1, *np.diff(values) / np.diff(knots), 1]
    for slope, (low, high) in zip(slopes, pairwise([-1e6, *knots, 1e6]), strict=True):
        limits = {"low": low, "high": high, "centre": max(low, knots[0])}
        formula = "coefficient * (MEDIAN(low, score, high) - centre)"
        yield _constant("calibration slope", slope, **limits, formula=formula)
