"""What every view is."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

from medarbor.features.examples import Examples
from medarbor.features.ragged import Flags
from medarbor.report.charts import Chart
from medarbor.report.disclosure import Disclosure
from medarbor.report.evidence import Evidence
from medarbor.report.groups import Grouping
from medarbor.report.table import Estimate, ReportTable, Term, estimate_of, term
from medarbor.targets.base import Observer
from medarbor.tasks.schema import Schema


class View:
    """It watches the scoring, and then gives the figures and tables that suit its kind of answer."""

    template: ClassVar[str]

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def observer(self) -> Observer:
        """For one model and some patients: it keeps what the view needs and the result does not have."""
        return Observer()

    def outcomes(self, examples: Examples) -> Flags | None:
        """For each question, whether the outcome followed, where there is one outcome."""
        return None

    def groupings(self, examples: Examples, groupings: list[Grouping]) -> list[Grouping]:
        """The groupings of the questions as results can be given for them."""
        return groupings

    def hides_rate(self, evidence: Evidence) -> bool:
        """Whether so few patients had the outcome, or did not, that all which tells its rate is left out."""
        return False

    def calibration(self, evidence: Evidence) -> str:
        """The verdict's sentence on it."""
        return "" if self.hides_rate(evidence) else evidence.assessment.verdict.calibration

    def overall(self, evidence: Evidence) -> ReportTable:
        target, metrics = self.schema.task.target_type, list(next(iter(evidence.results.values())).metrics)
        metrics = [m for m in metrics if m == target.headline or not self.hides_rate(evidence)]
        return self.by_metric(evidence, f"All scored {target.unit}", metrics)

    def by_metric(
        self, evidence: Evidence, caption: str, metrics: Sequence[str], note: str = ""
    ) -> ReportTable:
        rows: list[list[Term | Estimate]] = [
            [term(m), *(estimate_of(result, m) for result in evidence.results.values())] for m in metrics
        ]
        return ReportTable(caption, ["", *evidence.results], rows, note * bool(rows))

    def curves(self, evidence: Evidence) -> list[Chart]:
        raise NotImplementedError

    def by_groups(
        self, evidence: Evidence, groupings: Sequence[Grouping], disclosure: Disclosure
    ) -> list[ReportTable]:
        return [self.by_group(evidence, grouping, disclosure) for grouping in groupings]

    def by_group(self, evidence: Evidence, grouping: Grouping, disclosure: Disclosure) -> ReportTable:
        raise NotImplementedError

    def tables(self, evidence: Evidence, disclosure: Disclosure) -> Iterable[ReportTable]:
        """Those that follow the overall one."""
        raise NotImplementedError

    def over_time(self, evidence: Evidence, disclosure: Disclosure) -> list[list[ReportTable | Chart]]:
        """For a time to an event: rows of tables and figures that stand side by side."""
        return []

    def by_label(self, evidence: Evidence) -> ReportTable | None:
        return None
