"""How an error reaches the peer: as an HTTP status, or as a WebSocket's last message."""

from contextlib import suppress
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError, WebSocketRequestValidationError
from starlette import status
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.responses import JSONResponse, Response
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from talkwire.errors import Refused, TalkwireError
from talkwire_tools.terminal import note

_STATUS = {
    "token": 401,
    **dict.fromkeys(("forbidden", "host", "origin"), 403),
    **dict.fromkeys(("not_found", "no_stream"), 404),
    "method_not_allowed": 405,
    "timeout": 408,
    "too_large": 413,
    "multipart": 415,
    **dict.fromkeys(("capacity", "unavailable"), 503),
}
"""By code. The others are 422."""
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}
ERRORS = (
    TalkwireError,
    HTTPException,
    RequestValidationError,
    WebSocketRequestValidationError,
    ClientDisconnect,
    WebSocketDisconnect,
)
"""Those that `refuse` deals with."""


def response_for(error: Refused) -> Response:
    number = _STATUS.get(error.code, 422)
    return JSONResponse({"code": error.code, "message": str(error)}, number, _HEADERS.get(number))


def note_if_socket(connection: HTTPConnection, error: Refused) -> None:
    """Telephone platforms do not show their operators why a socket was refused."""
    if connection.scope["type"] == "websocket":
        note(f"refused a WebSocket to {connection.scope['path']}: {error}")


def _as_refusal(error: Exception) -> Refused:
    match error:
        case Refused():
            return error
        case RequestValidationError() | WebSocketRequestValidationError():
            return Refused("malformed", "; ".join(f"{e['loc'][-1]}: {e['msg']}" for e in error.errors()))
        case HTTPException():
            return Refused(HTTPStatus(error.status_code).name.lower(), error.detail)
    return Refused("unavailable", str(error))  # the client raises no other kind but for a lost daemon


async def refuse(connection: HTTPConnection, error: Exception) -> Any:
    if isinstance(error, ClientDisconnect | WebSocketDisconnect):
        return None
    note_if_socket(connection, refusal := _as_refusal(error))
    if not isinstance(connection, WebSocket):
        return response_for(refusal)
    with suppress(WebSocketDisconnect):
        if connection.application_state == WebSocketState.CONNECTING:
            await accept(connection)  # a browser cannot read why a handshake was refused
        if connection.application_state == WebSocketState.CONNECTED:
            await connection.send_json({"type": "error", "code": refusal.code, "message": str(refusal)})
            later = _STATUS.get(refusal.code) == 503
            await connection.close(
                status.WS_1013_TRY_AGAIN_LATER if later else status.WS_1008_POLICY_VIOLATION
            )
    return None


async def accept(socket: WebSocket) -> None:
    """A peer that offers subprotocols expects one back: `bearer` from a browser, `media` from Asterisk."""
    await socket.accept(next(iter(socket.scope["subprotocols"]), None))
