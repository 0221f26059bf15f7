"""What every request passes first: its source, its caller, and the size and depth of its body."""

import asyncio
import logging
import traceback
from collections.abc import Collection
from pathlib import Path

import numpy as np
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from medarbor.errors import MedarborError, caller
from medarbor.serve import messages
from medarbor.serve.access import Access
from medarbor.serve.messages import Refusal
from medarbor.serve.wording import for_caller

log = logging.getLogger("medarbor")

BODY_SECONDS = 30
HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}
_RAW_HEADERS = [(name.encode(), value.encode()) for name, value in HEADERS.items()]
_BY_STATUS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}
_NOT_BRACKETS = bytes(set(range(256)) - set(b'[]{}"'))


class Guard:
    """It also turns every error into an answer, so that none reaches the server's log with its message."""

    def __init__(self, app: ASGIApp, access: Access, public: Collection[str], large: Collection[str]) -> None:
        """`public` paths need no key, and `large` ones take a whole record."""
        self._app, self._access, self._public, self._large = app, access, public, large

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_RAW_HEADERS]
            await send(message)

        fields: messages.Json = {}
        try:
            waiting = [{"type": "http.request", "body": await self._admit(scope, receive)}]
            caller.set("json")  # only now: the options of access are for whoever starts the service

            async def replay() -> Message:
                return waiting.pop() if waiting else await receive()

            return await self._app(scope, replay, send_safely)
        except ClientDisconnect:
            return None
        except Refusal as refusal:
            status, detail, fields = refusal.status, str(refusal), refusal.fields
        except MedarborError as error:
            status, detail = 422, str(MedarborError(for_caller(error), file=error.file, row=error.row))
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[-5:]
            where = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
            log.error("A request failed with %s at %s.", type(error).__name__, where)
            status, detail = 500, "The service failed on this request. Its log says where."
        detail = detail.encode(errors="replace").decode()
        await JSONResponse({"detail": detail, **fields}, status, _BY_STATUS.get(status))(
            scope, receive, send_safely
        )
        return None

    async def _admit(self, scope: Scope, receive: Receive) -> bytes:
        headers, path = Headers(scope=scope), scope["path"]
        self._access.check_source(headers.get("host", ""), headers.get("origin"))
        if path not in self._public:
            self._access.check_caller(headers.get("authorization", ""), path)
        whole_record = path in self._large or path.startswith("/cds-services/")
        limit = messages.MAX_RECORD_BODY if whole_record else messages.MAX_BODY
        length, body = headers.get("content-length", ""), bytearray()
        too_large = Refusal(413, f"The body is over {limit >> 20} MiB, which is the limit for this route.")
        if length.isdecimal() and int(length) > limit:
            raise too_large
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in Request(scope, receive).stream():
                    if len(body) + len(chunk) > limit:
                        raise too_large
                    body += chunk
        except TimeoutError:
            raise Refusal(408, f"The body did not arrive within {BODY_SECONDS} seconds.") from None
        if path != "/read":
            check_nesting(bytes(body))
        return bytes(body)


def check_nesting(body: bytes) -> None:
    """Refuse deep JSON before a parser sees it."""
    if b"\0" in body:
        raise MedarborError("The body is not UTF-8 text. Send it in that encoding.")
    marks = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_BRACKETS)
    if marks.count(b"[") + marks.count(b"{") <= messages.MAX_NESTING:
        return
    found = np.frombuffer(marks, np.uint8)
    brackets = found[~np.logical_xor.accumulate(found == ord('"')) & (found != ord('"'))]
    opens = (brackets == ord("[")) | (brackets == ord("{"))
    if (opens.view(np.int8) * 2 - 1).cumsum(dtype=np.int32).max(initial=0) > messages.MAX_NESTING:
        raise MedarborError(f"The JSON is nested more than {messages.MAX_NESTING} deep, which is the limit.")
