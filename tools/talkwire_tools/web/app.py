"""Puts the routes, the guard and the page together."""

from importlib import metadata
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.routing import Route

from talkwire_tools.web import recordings, schemas, speakers, streams
from talkwire_tools.web.access import Guard
from talkwire_tools.web.bridge import Bridge, TheBridge, promptly
from talkwire_tools.web.calls import asterisk, freeswitch, twilio
from talkwire_tools.web.refusals import ERRORS, refuse

_PAGE = Path(__file__).with_name("page")
_TOKEN = Depends(HTTPBearer(auto_error=False))
"""Only for the description: the guard has checked the token by then."""
router = APIRouter()


@router.get("/v1/health", response_model=schemas.Health)
async def health(bridge: TheBridge) -> Any:
    """Whether the daemon answers. This needs no token."""
    await promptly(bridge.daemon.status())
    return {"ok": True}


@router.get("/v1/status", response_model=schemas.Status, dependencies=[_TOKEN])
async def status(bridge: TheBridge) -> Any:
    """The daemon's figures and its open streams, as `talkwire status --json` prints them."""
    return await promptly(bridge.daemon.status()) | {"max_upload_bytes": bridge.uploads.most_bytes}


def new_app(bridge: Bridge) -> FastAPI:
    app = FastAPI(
        title="Talkwire",
        summary="Names who is talking. The manual describes the WebSocket routes.",
        version=metadata.version("talkwire"),
        docs_url=None,  # these pages load scripts from elsewhere
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # addresses hold people's names
        responses={kind: {"model": schemas.Refusal, "description": "Refused"} for kind in ("4XX", "5XX")},
        exception_handlers=dict.fromkeys(ERRORS, refuse),
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.bridge = bridge
    app.include_router(router)
    for routes in (recordings.router, speakers.router):
        app.include_router(routes, dependencies=[_TOKEN])
    for sockets in (streams.router, speakers.sockets, twilio.router, asterisk.router, freeswitch.router):
        app.include_router(sockets)
    files = StaticFiles(directory=_PAGE, html=True)
    app.router.routes += [Route("/", files), *(Route(f"/{file.name}", files) for file in _PAGE.iterdir())]
    app.add_middleware(Guard, access=bridge.access)
    app.add_middleware(
        CORSMiddleware, allow_origins=bridge.access.origins, allow_methods=["*"], allow_headers=["*"]
    )
    return app
