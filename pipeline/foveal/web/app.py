"""The ASGI application: the page, its static files, the API and the conversion of errors."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files

from anyio import CapacityLimiter
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

import foveal
from foveal.api.snapshot_cache import SnapshotCache
from foveal.errors import FovealError
from foveal.reports.overview import INFRASTRUCTURE_ERRORS
from foveal.reports.thumbnails import MAX_CONCURRENT_DECODERS
from foveal.web.access_control import AccessControlMiddleware, AccessPolicy, make_error_response
from foveal.web.routes import router
from foveal.web.uploads import MAX_CONCURRENT_UPLOADS

_REFRESH_INTERVAL_SECONDS = 2


def create_app(snapshot_cache: SnapshotCache, policy: AccessPolicy) -> ASGIApp:
    """Return the application that serves `snapshot_cache` to the clients that `policy` allows."""

    @asynccontextmanager
    async def manage_lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.snapshot_cache = snapshot_cache
        app.state.thumbnail_limiter = CapacityLimiter(MAX_CONCURRENT_DECODERS)
        app.state.upload_semaphore = asyncio.Semaphore(MAX_CONCURRENT_UPLOADS)
        with snapshot_cache.refresh_periodically(_REFRESH_INTERVAL_SECONDS):
            yield

    app = FastAPI(
        title="Foveal",
        version=foveal.__version__,
        lifespan=manage_lifespan,
        openapi_url="/api/openapi.json",
        docs_url=None,  # FastAPI's documentation pages load scripts from other hosts.
        redoc_url=None,
        redirect_slashes=False,
    )
    page_html = (files("foveal.web") / "page.html").read_bytes()
    theme_css = (files("foveal.reports") / "templates" / "theme.css").read_bytes()

    @app.get("/", include_in_schema=False)
    async def get_page(request: Request) -> Response:
        """Return the page. Without credentials, its script shows the sign-in form."""
        if not policy.is_authenticated(request):
            return Response(page_html, 401, media_type="text/html")
        response = Response(page_html, media_type="text/html")
        if "token" in request.query_params:
            policy.set_session_cookie(request, response)
        return response

    @app.get("/static/theme.css", include_in_schema=False)
    async def get_theme() -> Response:
        return Response(theme_css, media_type="text/css")

    @app.post("/api/session", status_code=204)
    async def sign_in(request: Request, response: Response) -> None:
        """Exchange the token for a cookie, which a browser also sends with image requests."""
        policy.set_session_cookie(request, response)

    app.include_router(router)
    app.mount("/static", StaticFiles(packages=[("foveal.web", "static")]))
    for error_class in FovealError, HTTPException, RequestValidationError, ClientDisconnect:
        app.add_exception_handler(error_class, _handle_error)
    return AccessControlMiddleware(app, policy)


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return make_error_response(error.status_code, error.detail)
    if isinstance(error, RequestValidationError):
        first_error = error.errors()[0]
        return make_error_response(400, f"{first_error['loc'][-1]}: {first_error['msg']}")
    return make_error_response(503 if isinstance(error, INFRASTRUCTURE_ERRORS) else 400, str(error))
