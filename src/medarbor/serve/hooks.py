"""CDS Hooks 2.0: discovery, `patient-view` and `order-select`. Nothing is ever fetched."""

import asyncio
import re
from collections.abc import Mapping
from functools import partial
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from medarbor.errors import MedarborError
from medarbor.events.table import Events
from medarbor.options import ExplainOptions, PredictOptions
from medarbor.readers.fhir import read_resources
from medarbor.serve import cards
from medarbor.serve.drugs import Interactions, Pairs
from medarbor.serve.messages import NOTICE, Json, Refusal
from medarbor.serve.orders import Context, order_cards
from medarbor.serve.prefetch import gap, type_of
from medarbor.serve.served import Served, has_care
from medarbor.serve.showing import LocalClock
from medarbor.serve.wording import notes_on
from medarbor.serve.work import Work

INTERACTIONS = "interactions"
REASONS_SECONDS = 5
"""A card waits so long for its reasons, and then goes without."""
_EXPLAINED, _REASONS, _LISTED = 5, 3, 10
_HISTORY = {
    "encounters": "Encounter?patient={{context.patientId}}",
    "conditions": "Condition?patient={{context.patientId}}",
    "procedures": "Procedure?patient={{context.patientId}}",
    "medications": "MedicationRequest?patient={{context.patientId}}",
}
_WHOLE = _HISTORY | {
    "patient": "Patient/{{context.patientId}}",
    "observations": "Observation?patient={{context.patientId}}",
}
_ACTIVE = {"medications": "MedicationRequest?patient={{context.patientId}}&status=active"}


class Call(BaseModel):
    """`fhirServer` and `fhirAuthorization` are accepted, and never used."""

    hook: str
    hookInstance: UUID
    context: Context
    prefetch: dict[str, Any] | None = None


class Hooks:
    def __init__(self, served: Mapping[str, Served], pairs: Pairs, work: Work) -> None:
        self._served, self._interactions, self._work = served, Interactions(pairs), work
        self.services: dict[str, Json] = {
            name: {
                "id": name,
                "hook": "patient-view",
                "title": cards.title(one.task),
                "description": f"{cards.title(one.task)}, with reasons, by {one.model_name}. {NOTICE}",
                "prefetch": _WHOLE if one.task.timeline_kinds else _HISTORY,
                "usageRequirements": "Send every prefetch key, each with all its pages in one Bundle.",
            }
            for name, one in served.items()
        }
        if pairs:
            self.services[INTERACTIONS] = {
                "id": INTERACTIONS,
                "hook": "order-select",
                "title": "Interactions between drug classes",
                "description": f"Checks against draft and active orders. {cards.NO_CARD} {NOTICE}",
                "prefetch": _ACTIVE,
                "usageRequirements": "Send the prefetch, with all its pages in one Bundle.",
            }

    async def answer(self, id: str, call: Call) -> list[Json]:
        if id not in self.services:
            raise Refusal(404, "There is no such service. GET /cds-services lists them.")
        service = self.services[id]
        if call.hook != service["hook"]:
            raise MedarborError(f"hook: the service {id} answers {service['hook']}.")
        if id == INTERACTIONS and not (call.context.selections and call.context.draftOrders):
            raise MedarborError("context: order-select needs selections and draftOrders.")
        resources = _prefetched(call, service["prefetch"])
        if id == INTERACTIONS:
            served = max(self._served.values(), key=lambda one: one.drug_map is not None)
            job = partial(order_cards, call.context, resources, served, self._interactions)
            return await self._work.readings.run(job)
        return await self._patient_view(self._served[id], call.context, resources)

    async def _patient_view(self, served: Served, context: Context, resources: list[Json]) -> list[Json]:
        work, task = self._work, served.task
        events, notes = await work.readings.run(partial(_history, served, context.patientId, resources))
        if not has_care(events):
            return [cards.nothing_card(notes)] if notes else []
        try:
            question = await work.readings.run(partial(served.ask, events, notes))
        except Refusal as refusal:
            if refusal.status != 422:
                raise
            return [cards.nothing_card([refusal.fields["cause"], *notes])]
        wanted = PredictOptions(top=_LISTED if "top" in task.options and not task.history_lag else None)
        answer = await work.predictions.run(partial(served.predict, question, wanted))
        explain = partial(served.explain, question, ExplainOptions(top=_EXPLAINED, reasons=_REASONS))
        reasons, notes = {}, []
        try:
            async with asyncio.timeout(REASONS_SECONDS):
                found = await work.explanations.run(explain)
            reasons = {cards.key_of(row): row["reasons"] for row in found["predictions"]}
        except (TimeoutError, Refusal):
            notes.append("There was no time to work out the reasons.")
        except MedarborError:
            notes.append("The record is too long for the service to work out the reasons.")
        return [cards.prediction_card(answer, served, LocalClock(events), reasons, notes)]


def _prefetched(call: Call, keys: Mapping[str, str]) -> list[Json]:
    """All that was sent. Null means that there is nothing; anything short of the whole answer gets 412."""
    prefetch = call.prefetch or {}
    if missing := [key for key in keys if key not in prefetch]:
        raise Refusal(412, f"The prefetch lacks {', '.join(missing)}, and this service fetches nothing.")
    for key, query in keys.items():
        answer = prefetch[key]
        if answer is not None and not type_of({"resource": answer}):
            raise MedarborError(f"prefetch.{key} is neither a FHIR resource nor null.")
        if reason := gap(answer, re.split("[?/]", query)[0].removesuffix("Request")):
            raise Refusal(
                412,
                f"The prefetch of {key} is incomplete: it {reason}, and this service fetches nothing. "
                "Send all of it in one Bundle.",
            )
    return [resource for resource in prefetch.values() if isinstance(resource, dict)]


def _history(served: Served, patient: str, resources: list[Json]) -> tuple[Events, list[str]]:
    events = read_resources(resources, served.reading, drug_map=served.drug_map, lab_map=served.lab_map)
    own, notes = events.of_patient(patient), notes_on(events.ledger)
    if others := events.height - own.height:
        if not own.height:
            raise MedarborError("The prefetch is about another patient than context.patientId.")
        notes.append(f"Entries left out (another patient's): {others:,}.")
    return own, notes
