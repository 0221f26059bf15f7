"""The model itself: what it relies on over the scored patients, and a regression's coefficients."""

import math
from collections.abc import Sequence

import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from medarbor.io.write import spreadsheet_text
from medarbor.report import charts
from medarbor.report.charts import Chart
from medarbor.report.disclosure import MIN_PATIENTS, OLDEST_SHOWN
from medarbor.report.evidence import Evidence
from medarbor.report.table import ReportTable
from medarbor.runs.explain.coefficients import coefficients
from medarbor.runs.explain.overall import Effect, Overall, explain_overall

_RANKED, _SHAPES = 12, 6
_SAVED_ROWS = 10_000
_COLOURS = {"raises": "#d55e00", "lowers": "#0072b2"}
_OTHER_COLOUR = "#0f6b5c"


def overall(evidence: Evidence) -> Overall:
    """Only inputs that enough patients have. The page gives no share of patients, and so no count."""
    scored = evidence.assessment.cohort.take(evidence.examples.patients)
    return explain_overall(
        evidence.first, evidence.schema, scored, has_answers=True, fewest_patients=MIN_PATIENTS
    )


def reliance(found: Overall) -> list[list[Chart | ReportTable]]:
    """Rows of figures and tables that stand side by side."""
    singles = [effect for effect in found.effects if effect.level != "group"][:_RANKED]
    groups = [effect for effect in found.effects if effect.level == "group"][:_RANKED]
    rankings = {"Tests and codes that it relies on": singles, "Groups that it relies on": groups}
    figures: list[Chart | ReportTable] = [_ranking(*each) for each in rankings.items() if each[1]]
    if shaped := [effect for effect in singles if effect.shape][:_SHAPES]:
        figures.append(_shapes(shaped))
    listed = [effect for effect in found.effects if effect in singles + groups]
    return [figures, [_table(listed[:_RANKED])]] if listed else []


def _titled(title: str, height: float, above: float = 0.3, **margins: float) -> Figure:
    """With fixed margins, since fitting them to so many labels takes longer than all the drawing."""
    figure = Figure((charts.WIDTH, height), layout="none")  # type: ignore[arg-type]
    figure.suptitle(title, x=0.01, y=1 - 0.05 / height, ha="left", size=10, weight="bold")
    figure.subplots_adjust(top=1 - above / height, bottom=0.45 / height, right=0.98, **margins)
    return figure


def _ranking(title: str, effects: Sequence[Effect]) -> Chart:
    figure = _titled(title, 0.8 + 0.22 * len(effects), left=0.47)
    axes = figure.add_subplot(xlabel="importance, in points")
    bars = axes.barh(
        range(len(effects)),
        [effect.importance for effect in effects],
        color=[
            _COLOURS.get(effect.direction.removeprefix("higher ").split()[0], _OTHER_COLOUR)
            for effect in effects
        ],
        tick_label=[charts.shortened(effect.name, 26) for effect in effects],
    )
    axes.bar_label(bars, [effect.direction for effect in effects], padding=3, size=7.5, color="#55616a")
    axes.set(
        xlim=(0, 1.6 * max(effect.importance for effect in effects) or 1), ylim=(len(effects) - 0.4, -0.6)
    )
    axes.grid(False, axis="y")
    return charts.chart(
        axes, "A direction is for the label that it moves most." if effects[0].label else "", title
    )


def _shapes(effects: Sequence[Effect]) -> Chart:
    rows, title = math.ceil(len(effects) / 2), "The shape of each effect"
    figure = _titled(title, 0.3 + 1.4 * rows, left=0.15, above=0.65, wspace=0.35, hspace=1.1)
    for place, effect in enumerate(effects, 1):
        axes = figure.add_subplot(rows, 2, place, ylabel="points" * (place % 2))
        is_age = effect.unit == "years"
        shape = {
            value: points for value, points in effect.shape.items() if not is_age or value <= OLDEST_SHOWN
        }
        axes.axhline(0, **charts.GUIDE)
        axes.plot(list(shape), list(shape.values()), marker="o", color=_OTHER_COLOUR)
        axes.set_xlabel(effect.unit or "", size=8, labelpad=1)
        name = charts.shortened(effect.name, 24)
        label = f"\nfor {charts.shortened(effect.label, 20)}" if effect.label else ""
        axes.set_title(name + label, size=8, weight="normal")
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.yaxis.set_major_locator(MaxNLocator(3))
        axes.tick_params(labelsize=8)
    caption = (
        "The same patients were given each value in turn. At 0 points it is as if it were never measured."
    )
    return charts.chart(axes, caption, title)


def _table(effects: Sequence[Effect]) -> ReportTable:
    most_moved = ["label moved most"] if effects[0].label else []
    rows = [
        [
            effect.name,
            effect.level,
            *filter(None, [effect.label]),
            effect.direction,
            f"{effect.importance:.2f}",
        ]
        for effect in effects
    ]
    header = ["input", "level", *most_moved, "direction", "importance"]
    return ReportTable("What it relies on most", header, rows, words=len(header) - 1)


def coefficient_table(evidence: Evidence) -> ReportTable | None:
    """A card whole, and of any other regression the largest terms. Its link saves the run's own table."""
    table = coefficients(evidence.first)
    if table is None:
        return None
    is_term, is_saved = pl.col("shape").is_not_null(), len(table) <= _SAVED_ROWS
    is_card = bool(evidence.first.manifest.settings.get("terms")) and not evidence.schema.task.label_kind
    ratio = f"{'hazard' if 'baseline hazard' in table['statistic'] else 'odds'} ratio per unit"
    if is_card:
        is_step = (pl.col("statistic") == "baseline hazard") & pl.col("competing_coefficient").is_not_null()
        shown = table.filter(~is_step)
        note = (
            "A value is held within its range. Its term is the coefficient times the value less the centre, "
        )
        note += "or 0 if the value is missing."
    else:
        terms = table.filter(is_term)
        shown = terms.sort(pl.col("coefficient").abs(), descending=True, maintain_order=True).head(_RANKED)
        note = f"These are the {len(shown)} largest of {len(terms):,}."
    note += f" {'The CSV' if is_saved else 'coefficients.csv in the run'} has the whole model, with formulas."
    columns = shown.select(
        pl.concat_str("term", "within", separator=", within ", ignore_nulls=True),
        "label",
        "unit",
        pl.col("shape").replace("linear", None),
        range=pl.when(is_term).then(pl.format("{} to {}", _figure(pl.col("low")), _figure(pl.col("high")))),
        centre=_figure(pl.col("centre")),
        coefficient=_figure(pl.col("coefficient")),
        **{ratio: pl.when(is_term & is_card).then(_figure(pl.col("coefficient").exp()))},
        **{"for the competing event": _figure(pl.col("competing_coefficient"))},
    )
    columns = columns.select(column for column in columns if column.null_count() < len(column))
    words = len({"term", "label", "unit", "shape"}.intersection(columns.columns))
    rows, whole = columns.fill_null("").rows(), spreadsheet_text(table) if is_saved else ""
    return ReportTable("Coefficients", columns.columns, rows, note, words, whole)


def _figure(column: pl.Expr) -> pl.Expr:
    return column.round_sig_figs(4).cast(pl.String).str.strip_suffix(".0")
