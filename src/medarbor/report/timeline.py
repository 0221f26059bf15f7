"""A study, drawn: what a question sees, when it is asked, and in which time an outcome counts."""

from matplotlib.axes import Axes

from medarbor.report import charts
from medarbor.study.definition import Study
from medarbor.study.language import any_of

_SEEN, _GAP, _AT_RISK, _INK = "#c5ccd1", "#f0c9a8", "#0f6b5c", "#1b262c"
_EVENT, _ASKED, _GAP_END, _END = 0.2, 0.42, 0.56, 0.96
"""Places along the figure, which is not to scale."""


def timeline(study: Study) -> charts.Chart:
    axes = charts.panel("The study's timeline", 1.9, xlim=(0, 1), ylim=(-2.3, 2.1))
    axes.set_axis_off()
    gap, every = study.span_of("gap"), study.span_of("every")
    start = _GAP_END if gap else _ASKED
    _bar(axes, 0, _ASKED, _SEEN, "the record so far", _INK)
    if gap:
        _bar(axes, _ASKED, start, _GAP, "gap", _INK)
        _mark(axes, start, f"+{gap}", above=False)
    _bar(axes, start, _END, _AT_RISK, "an outcome counts", "white")

    event = any_of(study.index_events) if study.index_events else f"on {study.at}" if study.date else ""
    if study.offset:
        _mark(axes, _EVENT, event, above=True)
    asked = f"{study.offset.words} later" if study.offset else f"at {event}" if study.index_events else event
    again = f"and every {every.words.removeprefix('1 ')}" if every else ""
    _mark(
        axes,
        _ASKED,
        "\n".join(filter(None, ["asked", charts.shortened(asked, 26), again])),
        above=True,
        side="left",
    )

    # Of many spans, the first two and the last stand for all.
    spans = [*study.spans[:-1][:2], *study.spans[-1:]]
    for number, span in enumerate(spans, 1):
        _mark(axes, start + (_END - start) * number / len(spans), f"+{span}", above=False)
    if not spans:
        _mark(axes, _END, "end of the stay" if study.outcomes else "as labelled", above=False, side="right")
    needs = {"history": study.span_of("min_history"), "washout": study.span_of("washout")}
    before = [f"{name}: {span.words}" for name, span in needs.items() if span and span.count]
    axes.text(0, -1, "\n".join(before), fontsize=8, va="top")

    caption = "Not to scale."
    if gap:
        caption += (
            f" The gap is a landmark: each risk is among those who were still at risk {gap.words} after the "
            "question, and says nothing of the others."
        )
    return charts.chart(axes, caption)


def _bar(axes: Axes, start: float, end: float, colour: str, text: str, ink: str) -> None:
    axes.barh(0, end - start, 1, start, color=colour)
    axes.text((start + end) / 2, 0, text, color=ink, fontsize=8, ha="center", va="center")


def _mark(axes: Axes, place: float, text: str, *, above: bool, side: str = "center") -> None:
    sign = 1 if above else -1
    axes.plot([place, place], [0.5 * sign, 0.85 * sign], color=_INK, linewidth=1)
    text = text if "\n" in text else charts.shortened(text, 20)
    axes.text(place, 0.95 * sign, text, fontsize=8, ha=side, va="bottom" if above else "top")
