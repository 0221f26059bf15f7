"""How the scored patients differ from those of training."""

from medarbor.features.record import UNIT
from medarbor.report.disclosure import HIDDEN, MIN_PATIENTS, is_small, roughly
from medarbor.report.evidence import Evidence
from medarbor.report.table import ReportTable, percent
from medarbor.terminology import build_ontology, labs

_LISTED = 10


def differences(evidence: Evidence, by_label: ReportTable | None, *, hides_rate: bool) -> list[ReportTable]:
    """A code, unit or label is named only if enough patients have it."""
    tables = [_coverage(evidence), _other_units(evidence), _absent(evidence), _unseen(evidence)]
    if not hides_rate:
        tables.append(_rates(evidence, by_label))
    return [table for table in tables if table.rows or table.note]


def _coverage(evidence: Evidence) -> ReportTable:
    found = evidence.assessment.differences.coverage
    header = ["kind", "distinct codes", "unseen in training", "of these, placed", "rows unseen"]
    listed = [
        [c.kind, *(f"{n:,}" for n in (c.distinct, c.unseen, c.placed)), percent(c.unseen_share)]
        for c in found
    ]
    note = "A placed code is read as its nearest known ancestor; other unseen codes are ignored."
    if any(each.drift is not None for each in found):
        header, listed = (
            [*header, "drift"],
            [[*row, percent(c.drift)] for row, c in zip(listed, found, strict=True)],
        )
        note += (
            " Drift is the share of rows that would have to change their top-level category to match "
            "training's mix. Chance alone gives a few per cent in a few hundred patients."
        )
    return ReportTable("Inputs, against training", header, listed, note * bool(found))


def _unseen(evidence: Evidence) -> ReportTable:
    found = [
        each for each in evidence.assessment.differences.unseen[:_LISTED] if each.patients >= MIN_PATIENTS
    ]
    codes = [each.code.partition(UNIT)[0] for each in found]
    names = build_ontology(codes, evidence.schema.hierarchy)
    listed = [
        [each.kind, _named(code, names.name(code)), roughly(each.patients)]
        for each, code in zip(found, codes, strict=True)
    ]
    return ReportTable("The commonest unseen codes", ["kind", "input", "patients"], listed, words=2)


def _other_units(evidence: Evidence) -> ReportTable:
    found = evidence.assessment.differences.other_units
    listed = [
        [
            _named(each.code, each.name),
            each.unit,
            ", ".join(u for u in each.training_units if evidence.first.may_show(f"{each.code}{UNIT}{u}")),
            roughly(each.patients),
        ]
        for each in found[: 3 * _LISTED]
        if each.patients >= MIN_PATIENTS
    ]
    note = f"Tests in a unit that training lacked: {len(found):,}. Their values are ignored."
    header = ["test", "unit here", "in training", "patients"]
    return ReportTable("Other units", header, listed, note * bool(found), words=3)


def _absent(evidence: Evidence) -> ReportTable:
    found = evidence.assessment.differences.absent if evidence.assessment.other_data else []
    named = [each for each in found if evidence.first.may_show(each.code)][:_LISTED]
    listed = [[_named(each.code, each.name), percent(each.training_share)] for each in named]
    note = (
        f"Inputs that were common in training, and that no scored patient has: {len(found):,}. Together they "
        f"were {sum(each.training_share for each in found):.0%} of its rows."
    )
    return ReportTable("Absent inputs", ["input", "of training's rows"], listed, note * bool(found))


def _rates(evidence: Evidence, by_label: ReportTable | None) -> ReportTable:
    """A label is listed if the table of each label gives its rate, or if nobody has it here."""
    in_training = evidence.first.manifest.provenance.splits["train"].examples
    rates = [
        rate
        for rate in evidence.assessment.differences.rates
        if not is_small(round(min(rate.training, 1 - rate.training) * in_training))
    ]
    if by_label is None:
        rows = [[rate.name, percent(rate.training), percent(rate.here)] for rate in rates]
        return ReportTable("The outcome's rate", ["", "in training", "here"], rows)
    has_rate, rows = {(row[0], row[1]) for row in by_label.rows if HIDDEN not in row}, []
    for rate in rates:
        label = rate.code.partition(":")[2], rate.name
        if label in has_rate or (not rate.patients and evidence.first.may_show(rate.code)):
            rows.append([*label, percent(rate.training), percent(rate.here)])
    most = _LISTED if evidence.assessment.other_data else _LISTED // 2
    header = ["code", "name", "in training", "here"]
    return ReportTable("The labels whose rate moved most", header, rows[:most], words=2)


def _named(node: str, name: str) -> str:
    """Such as "Essential hypertension (ICD9CM 401)". A known test goes by its name alone."""
    code = node.replace(":", " ", 1)
    return labs.name_of_node(node) or (f"{name} ({code})" if name else code)
