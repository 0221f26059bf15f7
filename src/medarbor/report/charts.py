"""The figures. Users' names and codes in them are plain text, never markup or mathematics."""

import io
import re
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullFormatter

from medarbor.features.ragged import Floats
from medarbor.report.evidence import Evidence
from medarbor.runs.explain.embeddings import Embedding

_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "medarbor",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a949b",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9edef",
    "xtick.color": "#55616a",
    "ytick.color": "#55616a",
    "legend.frameon": False,
    "lines.markersize": 3.5,
    "figure.constrained_layout.use": True,
}
_COLOURS = ("#0f6b5c", "#d55e00", "#0072b2", "#cc79a7", "#e69f00",
            "#6a3d9a", "#56b4e9", "#8c564b", "#7cae00", "#c1121f")  # fmt: skip
RISING = ("#0072b2", "#0f6b5c", "#e69f00", "#c1121f")
"""For groups, from the lowest risk to the highest."""
_MARKERS = "o^sDv"
_BASELINES = (
    {"color": "#9aa4ab", "linestyle": ":", "linewidth": 1.3},
    {"color": "#55616a", "linestyle": "--", "linewidth": 1.1},
)
GUIDE: dict[str, Any] = {"color": "#c5ccd1", "linewidth": 0.8}
WIDTH = 4.2
"""In inches. Each figure is one panel, so that they stand side by side, or on a phone in a column."""
_CATEGORIES = 20


class Chart(NamedTuple):
    title: str
    svg: Markup
    caption: str


@contextmanager
def drawing() -> Iterator[None]:
    """Make and save figures inside this, whatever the user's own matplotlib settings are."""
    with style.context("default"), mpl.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the browser has its own fonts
        yield


def chart(axes: Axes, caption: str = "", title: str = "") -> Chart:
    """A panel as an element of a page. Matplotlib has escaped its text."""
    figure, text = axes.figure, io.StringIO()
    assert isinstance(figure, Figure)
    handles, labels = axes.get_legend_handles_labels()
    if len(labels) > 1:
        longest = max(map(len, labels))
        names, columns = (
            _wrapped(labels, 56),
            3 if longest < 13 and len(labels) != 4 else 2 if longest < 25 else 1,
        )
        figure.legend(handles, names, loc="outside lower center", ncols=columns, columnspacing=1.2)
        lines = len(names) + "".join(names).count("\n")
        figure.set_figheight(figure.get_figheight() + 0.2 * -(-lines // columns))
    figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    element = text.getvalue()[text.getvalue().index("<svg") :]
    element = re.sub(r'<g id="[^"]*"', "<g", element)  # these ids would repeat from figure to figure
    return Chart(title or axes.get_title("left"), Markup(element), caption)


def panel(title: str, height: float = 2.9, **properties: Any) -> Axes:
    axes: Axes = Figure((WIDTH, height)).add_subplot(title=_wrapped([title], 48)[0], **properties)
    return axes


def in_percent(*axes: Axis) -> None:
    for axis in axes:
        axis.set(major_formatter=lambda share, _: f"{100 * share:.3g}%", minor_formatter=NullFormatter())


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}\N{HORIZONTAL ELLIPSIS}"


def line(evidence: Evidence, name: str) -> dict[str, Any]:
    """How a result is drawn, in every figure alike: models in colour, above the baselines in grey."""
    if evidence.is_baseline(name):
        return {"label": name} | _BASELINES[
            evidence.schema.task.target_type.baselines.index(name.removeprefix("local "))
        ]
    colour = _COLOURS[list(evidence.results).index(name) % len(_COLOURS)]
    return {"label": name, "color": colour, "linewidth": 1.7, "zorder": 3}


def training(evidence: Evidence) -> list[Chart]:
    ranking = f"Validation {evidence.schema.task.target_type.monitored}"
    titles = "Pre-training loss", "Training loss", "Validation loss", ranking
    panels, found = {title: dict[str, list[float]]() for title in titles}, []
    for name, predictor in evidence.predictors.items():
        monitored = "Validation loss" if predictor.manifest.settings.get("monitor") == "loss" else ranking
        for epoch in predictor.manifest.provenance.epochs:
            loss = "Training loss" if epoch.stage == "training" else "Pre-training loss"
            panels[loss].setdefault(name, []).append(epoch.loss)
            if epoch.validation is not None:
                panels[monitored].setdefault(name, []).append(epoch.validation)
    for title in filter(panels.get, titles):
        axes = panel(title, 2.2, xlabel="epoch")
        for name, values in panels[title].items():
            marker = "o" if len(values) < 30 else None
            axes.plot(range(1, len(values) + 1), values, **line(evidence, name), marker=marker)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        found.append(chart(axes))
    return found


class CodeMaps:
    """One t-SNE map for each title. Colour and shape together tell a code's category."""

    def __init__(self, embeddings: Mapping[str, Embedding], most: int) -> None:
        self.maps: dict[str, tuple[list[str], Floats]] = {}
        for title, embedding in embeddings.items():
            codes, places = embedding.project(most)
            self.maps[title] = [embedding.category_names[code] for code in codes], places
        sizes = Counter(name for names, _ in self.maps.values() for name in names)
        commonest = [name for name, _ in sizes.most_common() if name][:_CATEGORIES]
        self.styles: dict[str, dict[str, Any]] = {
            name: {
                "color": _COLOURS[i % len(_COLOURS)],
                "marker": _MARKERS[(i + i // len(_COLOURS)) % len(_MARKERS)],
            }
            for i, name in enumerate(commonest)
        }
        if len(sizes) > len(commonest):
            self.styles[""] = {"color": "#b9c0c5", "marker": "."}

    def charts(self) -> list[Chart]:
        """The maps, and then their key."""
        maps = [chart(self._draw(panel(title, WIDTH), title, 4500)) for title in self.maps]
        key = panel("", 0.3 + 0.29 * len(self.styles))
        key.set_axis_off()
        key.legend(*self._key(64), loc="upper left", fontsize=8, handletextpad=0.2, borderaxespad=0)
        return [*maps, chart(key, title="The top-level categories")]

    def figure(self, title: str) -> Figure:
        """One map, with its key beside it."""
        figure = Figure((2 * WIDTH, 5.2))
        self._draw(figure.add_subplot(title=title), title, 9000)
        figure.legend(*self._key(44), loc="outside right center", fontsize=8, handletextpad=0.2)
        return figure

    def _draw(self, axes: Axes, title: str, ink: float) -> Axes:
        names, places = self.maps[title]
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color="#d9dfe2")
        size = float(np.clip(ink / len(names), 9, 30))
        for category, marks in reversed(self.styles.items()):
            mine = [(name if name in self.styles else "") == category for name in names]
            axes.scatter(places[mine, 0], places[mine, 1], s=size, linewidths=0, alpha=0.85, **marks)
        return axes

    def _key(self, width: int) -> tuple[list[Line2D], list[str]]:
        handles = [Line2D([], [], linestyle="", markersize=5, **marks) for marks in self.styles.values()]
        return handles, _wrapped([name or "other or none" for name in self.styles], width)


def _wrapped(labels: Sequence[str], width: int) -> list[str]:
    printable = ("".join(c if c.isprintable() else " " for c in label) for label in labels)
    return [textwrap.fill(text, width, max_lines=3, placeholder=" ...") for text in printable]
