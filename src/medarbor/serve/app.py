"""The routes."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from copy import copy
from dataclasses import fields, replace
from functools import partial
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse, Response

from medarbor.api.predictor import Predictor
from medarbor.events.options import DEFAULTS
from medarbor.options import ExplainOptions, PredictOptions
from medarbor.readers import ReadOptions
from medarbor.serve import messages
from medarbor.serve.access import Access
from medarbor.serve.drugs import Pairs, drug_names, look_up
from medarbor.serve.example import example_patient
from medarbor.serve.guard import Guard
from medarbor.serve.hooks import INTERACTIONS, Call, Hooks
from medarbor.serve.messages import Refusal
from medarbor.serve.served import Served
from medarbor.serve.uploads import read_upload
from medarbor.serve.work import Work

_TYPES = {"html": "text/html", "css": "text/css", "svg": "image/svg+xml", "js": "text/javascript"}
_PAGE = {
    f"/{file.name}".replace("index.html", ""): (file.name, type)
    for file in files("medarbor.serve").joinpath("page").iterdir()
    if (type := _TYPES.get(file.name.rpartition(".")[2]))
}
_FILE = {"required": True, "content": {"application/octet-stream": {"schema": {"type": "string"}}}}


def create_app(
    predictors: Mapping[str, Predictor],
    access: Access | None = None,
    *,
    interactions: Pairs | None = None,
    reading: ReadOptions = DEFAULTS,
) -> FastAPI:
    """The service of some predictors, by name. `interactions` replace the pairs that they were saved with."""
    access = access or Access()
    served = {name: Served(name, one, interactions, reading) for name, one in predictors.items()}
    pairs = interactions or frozenset(pair for one in served.values() for pair in one.schema.interactions)
    # The page has one record for all predictors, which is read in as much detail as any of them takes.
    fullest = copy(max(served.values(), key=_reads_whole_record))
    if any(one.reading.drug_level == "ingredient" for one in served.values()):
        fullest.reading = replace(fullest.reading, drug_level="ingredient")
    work = Work()
    hooks = Hooks(served, pairs, work)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        work.close()

    app = FastAPI(
        title="medarbor",
        version=version("medarbor"),
        description=messages.NOTICE,
        docs_url=None,  # both of FastAPI's own viewers load their scripts from another site
        redoc_url=None,
        redirect_slashes=False,
        # FastAPI would hand refused requests to any OpenTelemetry exporter that the environment sets up.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        lifespan=lifespan,
        responses={"4XX": {"model": messages.Problem}, 503: {"model": messages.Problem}},
    )
    app.state.served = served
    large = {"/read", *(("/predict", "/explain") if fullest.task.timeline_kinds else ())}
    app.add_middleware(Guard, access=access, public={"/health", *_PAGE}, large=large)
    if access.origins:
        allowed = {"allow_methods": ["GET", "POST"], "allow_headers": ["Authorization", "Content-Type"]}
        app.add_middleware(partial(CORSMiddleware, allow_origins=access.origins, **allowed))  # type: ignore[arg-type]

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        raise messages.refusal_of(error.errors())

    def find(name: str | None) -> Served:
        if name is None and len(served) == 1:
            return next(iter(served.values()))
        if name not in served:
            raise Refusal(422 if name is None else 404, f"Give one of the predictors: {', '.join(served)}.")
        return served[name]

    @app.post("/predict", response_model=messages.Predictions)
    async def predict(asked: messages.PredictRequest) -> Response:
        """One patient's risk, recommended set or best labels, as `medarbor predict` gives them."""
        one = find(asked.predictor)
        wanted = PredictOptions(**asked.model_dump(include={field.name for field in fields(PredictOptions)}))

        def answer() -> Response:
            return JSONResponse(
                one.predict(one.question_in(asked), wanted, timeline=asked.timeline, curve=asked.curve)
            )

        return await work.predictions.run(answer)

    @app.post("/explain", response_model=messages.Explanations)
    async def explain(asked: messages.ExplainRequest) -> Response:
        """Which of the patient's codes and observations raised or lowered each prediction."""
        one = find(asked.predictor)
        wanted = ExplainOptions(asked.top, tuple(asked.codes or ()), asked.reasons)

        def answer() -> Response:
            question = one.question_in(asked)
            return JSONResponse(one.explain(question, wanted, paths=asked.paths, timeline=asked.timeline))

        return await work.explanations.run(answer)

    @app.post("/read", openapi_extra={"requestBody": _FILE})
    async def read(
        request: Request, predictor: str | None = None, patient: Annotated[int, Query(ge=0)] = 0
    ) -> Response:
        """The patients in an event CSV, FHIR or JSON file, and the record of one, counted from 0."""
        job = partial(
            read_upload, fullest if predictor is None else find(predictor), await request.body(), patient
        )
        return JSONResponse(await work.readings.run(job))

    @app.post("/drugs")
    async def drugs(asked: messages.DrugRequest) -> Response:
        """The ATC codes of a drug's name. If its route would decide them, also those by each route."""
        one = find(asked.predictor)
        job = partial(look_up, asked.name, asked.route, one.drug_map, one.reading.drug_level)
        return JSONResponse(await work.readings.run(job))

    @app.get("/predictors")
    async def list_predictors() -> Response:
        return JSONResponse({"predictors": [one.summary() for one in served.values()]})

    @app.get("/predictors/{name}")
    async def describe_predictor(name: str) -> Response:
        """A predictor with the codes that it knows, commonest first, and a made-up patient in those codes."""
        one = find(name)

        def describe() -> Response:
            person = example_patient(one, max(one, fullest, key=_reads_whole_record))
            example = {"example": person.pop("visits"), "example_person": person}
            known = {"codes": one.inputs.codes, "observations": one.inputs.observations}
            return JSONResponse(one.summary() | example | known | {"drug_names": drug_names()})

        return await work.readings.run(describe)

    @app.get("/health")
    async def health() -> Response:
        return JSONResponse({"status": "ok"})

    @app.get("/cds-services", tags=["CDS Hooks"])
    async def discover() -> Response:
        return JSONResponse({"services": list(hooks.services.values())})

    @app.post("/cds-services/{id}", tags=["CDS Hooks"])
    async def call_service(id: str, call: Call) -> Response:
        return JSONResponse({"cards": await hooks.answer(id, call)})

    for path, (name, type) in _PAGE.items():
        app.add_route(path, _asset(name, type), include_in_schema=False)
    if not access.is_open:
        schemes: dict[str, Any] = {"bearer": {"type": "http", "scheme": "bearer"}}
        app.openapi()["components"]["securitySchemes"] = schemes
        app.openapi()["security"] = [{"bearer": []}]
    return app


def _reads_whole_record(served: Served) -> bool:
    return served.reading.record == "whole"


def route_names(folders: list[str]) -> list[str]:
    """A name for each run that can stand in an address: its folder's, numbered if that is taken."""
    names: list[str] = []
    for folder in folders:
        name = stem = re.sub(r"[^A-Za-z0-9_.-]+", "-", folder).strip("-.") or "run"
        number = 1
        while name in (*names, INTERACTIONS):
            name = f"{stem}-{(number := number + 1)}"
        names.append(name)
    return names


def _asset(name: str, type: str) -> Callable[[Request], Awaitable[Response]]:
    content = files("medarbor.serve").joinpath("page", name).read_bytes()

    async def send(_: Request) -> Response:
        return Response(content, media_type=type)

    return send
