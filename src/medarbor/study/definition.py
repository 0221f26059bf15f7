"""A study: when to ask, whom, about which outcome, and how far ahead."""

import re
from dataclasses import dataclass, fields, replace
from datetime import datetime, time
from functools import cached_property
from itertools import chain
from typing import Any, Self

from medarbor.errors import MedarborError, option
from medarbor.events.schema import VISIT_TYPES
from medarbor.options import Conditions, QuestionOptions, StudyOptions
from medarbor.study.language import (
    ARRIVALS,
    Event,
    Milestone,
    any_of,
    near_names,
    parse_events,
    parse_index,
    spelt,
)
from medarbor.study.spans import Span, date_text, parse_date, parse_spans

END = "end"
"""As the option `at`: the end of each record."""
CONDITIONS = tuple(field.name for field in fields(Conditions))
OLDEST = 150
_WITH_LABELS = ("outcome_name", "within", *CONDITIONS)


@dataclass(frozen=True)
class Study(StudyOptions):
    """The options of a study, each in its one spelling. It holds only text and numbers, and is kept in a run.

        index event      index time                     span
             |---offset----->|---gap--->|---------------->|
        <-- history, washout |          | an outcome counts here

    A task of codes has only the conditions, and so has a label table, besides its name and spans.
    """

    @classmethod
    def from_options(cls, options: StudyOptions) -> Self:
        return cls().amended(options)

    def amended(self, options: StudyOptions) -> Self:
        """With the options that are given in place of its own."""
        return replace(self, **_spelling(options))

    def __post_init__(self) -> None:
        _spelling(self)
        ages = [age for age in (0, self.min_age, self.max_age, OLDEST) if age is not None]
        if not all(age >= 0 for age in ages) or ages != sorted(ages):
            raise MedarborError(
                f"{option('min_age')} and {option('max_age')} must be years from 0 to {OLDEST}, the smaller "
                "first."
            )
        if self.asked_from and self.asked_until and self.asked_from[:10] > self.asked_until[:10]:
            first, last = option("asked_from", self.asked_from), option("asked_until", self.asked_until)
            raise MedarborError(f"{first} is after {last}.", "Swap them.")
        gap = self.span_of("gap")
        if gap and self.spans and gap.days >= self.spans[0].days:
            raise MedarborError(
                f"{option('gap', self.gap)} leaves nothing of {option('within', str(self.spans[0]))}.",
                "Shorten the gap.",
            )

    def given(self) -> dict[str, Any]:
        """The options that are set, with the conditions last."""
        return dict(sorted(_given(self).items(), key=lambda item: item[0] in CONDITIONS))

    def only(self, *names: str) -> Self:
        return type(self)(**{name: getattr(self, name) for name in names})

    def span_of(self, name: str) -> Span | None:
        """The option every, gap, washout or min_history."""
        text = getattr(self, name)
        return Span.parse(text, option(name)) if text else None

    @cached_property
    def spans(self) -> tuple[Span, ...]:
        """The shortest first. There are none where the outcome must come in the same stay."""
        return parse_spans(self.within) if self.within else ()

    @cached_property
    def outcomes(self) -> tuple[Event, ...]:
        return parse_events(self.outcome, "outcome") if self.outcome else ()

    @cached_property
    def competitors(self) -> tuple[Event, ...]:
        """The competing events that were named. Death competes anyway."""
        return parse_events(self.competing, "competing") if self.competing else ()

    @cached_property
    def date(self) -> datetime | None:
        """The date on which everyone is asked, if there is one."""
        return parse_date(self.at, option("at")) if self.at and _is_date(self.at) else None

    @property
    def followed_to(self) -> datetime | None:
        return parse_date(self.follow_up_until, option("follow_up_until")) if self.follow_up_until else None

    @cached_property
    def index_events(self) -> tuple[Event, ...]:
        """None of them, unless the questions follow an event."""
        return parse_index(self.at)[0] if self.at and self.at != END and not self.date else ()

    @cached_property
    def offset(self) -> Span | None:
        return parse_index(self.at)[1] if self.at and self.index_events else None

    @property
    def index_milestones(self) -> set[str]:
        return {event.name for event in self.index_events if isinstance(event, Milestone)}

    @property
    def limits_age(self) -> bool:
        return self.min_age is not None or self.max_age is not None

    @property
    def names_codes(self) -> bool:
        """Whether any of its events is a code or a result."""
        conditions = [parse_events(entry, "having") for entry in (*self.having, *self.lacking)]
        events = chain(self.index_events, self.outcomes, self.competitors, *conditions)
        return not all(isinstance(event, Milestone) for event in events)

    @property
    def asks_during_stays(self) -> bool:
        return bool(self.index_milestones.intersection([*ARRIVALS, "icu-discharge"]))

    @property
    def ends_with_the_stay(self) -> bool:
        """Whether no answer needs anything after the discharge."""
        endings = {Milestone("discharge")}
        if self.index_events == (Milestone("icu"),):
            endings.add(Milestone("icu-discharge"))
        until_discharge = not endings.isdisjoint((*self.outcomes, *self.competitors))
        return not self.spans or (self.asks_during_stays and until_discharge)

    @property
    def kinds_asked_at(self) -> tuple[str, ...]:
        """The kinds of visit that take the place of stays. With other index events, they are a condition."""
        return self.visit_kind if self.index_milestones & {"admission", "discharge"} else ()

    def for_answers(self, options: QuestionOptions) -> Self:
        """The study to learn from or to score. A label table takes the place of its questions and outcome."""
        if options.labels is None:
            return self.amended(options)
        _refuse_beside_labels(options)
        return self.only(*_WITH_LABELS).amended(options)

    def for_prediction(self, options: QuestionOptions) -> Self:
        """When `predict` asks: at the moments that the options give, or else at this study's own if those
        follow an event, or else at the end of the record. Only the options' own conditions apply."""
        given, moments = self.from_options(options), ("at", "first", "every")
        for name in ("outcome", "competing", "gap", "washout", "follow_up_until"):
            if getattr(given, name) not in (None, getattr(self, name)):
                raise MedarborError(
                    f"{option(name)} shapes the labels, and a prediction needs none.", "Leave it out."
                )
        if options.labels is not None:
            _refuse_beside_labels(options)
        elif self.index_events and given.at in (None, self.at):
            given = replace(self.only(*moments, "within"), visit_kind=self.kinds_asked_at).amended(options)
        return given.only(*moments, "within", *CONDITIONS)

    def predicts_as(self, other: Self) -> bool:
        """Whether the two are of the same outcome, at whatever spans. A label table's outcome may be any."""
        if not (self.outcome and other.outcome):
            return True
        return (set(self.outcomes), self.competing) == (set(other.outcomes), other.competing)

    @property
    def name(self) -> str:
        """The outcome in words."""
        return self.outcome_name or (
            any_of(self.outcomes) if self.outcomes else "the outcome of a label table"
        )

    @property
    def horizon(self) -> str:
        return f"within {_all_of([span.words for span in self.spans])}"

    @property
    def prediction(self) -> str:
        """What a risk is of, as in "death within 1 year and 5 years"."""
        if self.spans:
            return f"{self.name} {self.horizon}"
        return f"{self.name} in the same stay" if self.outcomes else self.name

    @property
    def moments(self) -> str:
        """When the questions are asked, as in "24 hours after each admission". Empty if `at` is not set."""
        if self.index_events:
            events = re.sub(r"^a ", "", any_of(self.index_events))
            which = "a patient's first" if self.first else "each"
            when = f"{self.offset.words} after" if self.offset else "at"
            moments = f"{when} {which} {events}"
        else:
            moments = {None: "", END: "at the end of each record"}.get(self.at, f"on {self.at}")
        every = self.span_of("every")
        return f"{moments} and then every {every.words.removeprefix('1 ')}" if every else moments

    def sentence(self, predicted: str | None = None) -> str:
        """The study in words. A task without an outcome says what is `predicted`."""
        defined = f" ({any_of(self.outcomes)})" if self.outcome_name and self.outcomes else ""
        parts = [(predicted or self.prediction) + defined]
        if self.moments:
            parts.append(f"asked {self.moments}")
        if whom := self._whom():
            parts.append(f"of patients {_all_of(whom)}")
        if gap := self.span_of("gap"):
            parts.append(f"among those still at risk {gap.words} later")
        if self.competitors:
            parts.append(f"unless {any_of(self.competitors)} comes first")
        text = ", ".join(parts)
        return f"{text[0].upper()}{text[1:]}."

    def _whom(self) -> list[str]:
        whom = []
        if self.min_age is not None:
            whom.append(f"aged {self.min_age:g} or over")
        if self.max_age is not None:
            whom.append(f"aged {self.max_age:g} or under")
        if self.visit_kind:
            whom.append(f"at an {' or '.join(self.visit_kind)} visit")
        if self.asked_from:
            whom.append(f"seen from {self.asked_from}")
        if self.asked_until:
            whom.append(f"seen until {self.asked_until}")
        if history := self.span_of("min_history"):
            whom.append(f"with {history.words} of history")
        whom += [f"who have had {any_of(parse_events(entry, 'having'))}" for entry in self.having]
        whom += [f"who have not had {any_of(parse_events(entry, 'lacking'))}" for entry in self.lacking]
        if (washout := self.span_of("washout")) and washout.count:
            whom.append(f"who have not had the outcome in the last {washout.words}")
        elif not washout and not all(isinstance(event, Milestone) for event in self.outcomes):
            whom.append("with no such record before")
        return whom


def _given(options: StudyOptions) -> dict[str, Any]:
    values = {field.name: getattr(options, field.name) for field in fields(StudyOptions)}
    return {name: value for name, value in values.items() if value is not None and value != ()}


def _refuse_beside_labels(options: QuestionOptions) -> None:
    for name in _given(options):
        if name not in _WITH_LABELS:
            raise MedarborError(
                f"{option(name)} is part of a definition, and {option('labels')} needs none.",
                "Give one of the two.",
            )


def _spelling(options: StudyOptions) -> dict[str, Any]:
    """The options that are given, each in its one spelling. It refuses those that cannot be read."""
    return {name: _spelt_option(name, value) for name, value in _given(options).items()}


def _spelt_option(name: str, value: Any) -> Any:
    match name:
        case "outcome" | "competing":
            return spelt(parse_events(value, name))
        case "having" | "lacking":
            return tuple(spelt(parse_events(entry, name)) for entry in value)
        case "at" if value.strip().lower() == END:
            return END
        case "at" if not _is_date(value):
            events, offset = parse_index(value)
            return f"{spelt(events)}+{offset}" if offset else spelt(events)
        case "at" | "asked_until" | "follow_up_until":
            return date_text(parse_date(value, option(name)))
        case "asked_from":
            return date_text(parse_date(value, option(name), bare=time.min), bare=time.min)
        case "within":
            return ",".join(map(str, parse_spans(value)))
        case "every" if not Span.parse(value, option(name)).count:
            raise MedarborError(f"{option(name, value)} is no step.", "Give a span above 0, such as 6h.")
        case "every" | "gap" | "washout" | "min_history":
            return str(Span.parse(value, option(name)))
        case "outcome_name":
            return " ".join(value.split()) or None
        case "visit_kind":
            return _visit_kinds(value)
    return value


def _visit_kinds(entries: tuple[str, ...]) -> tuple[str, ...]:
    kinds = tuple(dict.fromkeys(kind.strip().lower() for entry in entries for kind in entry.split(",")))
    for kind in kinds:
        if kind not in VISIT_TYPES:
            raise MedarborError(
                f"{option('visit_kind', kind)} is unknown.",
                f"{near_names(kind, list(VISIT_TYPES))}Use {', '.join(VISIT_TYPES)}. "
                f"For intensive care, give {option('at', 'icu')}.",
            )
    return kinds


def _is_date(text: str) -> bool:
    return bool(re.match(r"\s*\d+(?:[-/. ]|\s*$)", text))


def _all_of(items: list[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else items[0]
