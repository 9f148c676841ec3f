"""Checks of the host, origin and token of each request, and security headers for each response."""

import hmac
import ipaddress
import re
import secrets
from collections.abc import Iterable

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_HOST_HEADER_PATTERN = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9._-]+))(?::\d+)?")


class AccessPolicy:
    """The credentials and host names that one server accepts.

    Parameters
    ----------
    token
        The secret that clients must present.
    host_names
        The names that clients may use besides "localhost". Names must be listed to prevent DNS
        rebinding. IP addresses cannot be rebound, so all of them are allowed.
    """

    def __init__(self, token: str, host_names: Iterable[str] = ()) -> None:
        self._token = token
        self._host_names = {"localhost", *(name.lower() for name in host_names)}
        # All ports of a host share their cookies, so each server uses a different cookie name.
        self._cookie_name = f"foveal-{secrets.token_hex(4)}"
        self._session_id = secrets.token_urlsafe(32)

    def is_allowed_host(self, host: str) -> bool:
        """Return whether `host`, the value of a Host header, may be used to reach the server."""
        match = _HOST_HEADER_PATTERN.fullmatch(host.lower())
        if not match:
            return False
        try:
            ipaddress.ip_address(match["ipv6"] or match["name"])
        except ValueError:
            return match["name"] in self._host_names
        return True

    def is_authenticated(self, request: Request) -> bool:
        """Check the bearer token of `request`, or else `?token=`, or else the session cookie."""
        scheme, _, bearer_token = request.headers.get("authorization", "").partition(" ")
        token = bearer_token if scheme.lower() == "bearer" else request.query_params.get("token")
        if token is not None:
            return hmac.compare_digest(token.encode(), self._token.encode())
        session_id = request.cookies.get(self._cookie_name, "")
        return hmac.compare_digest(session_id.encode(), self._session_id.encode())

    def set_session_cookie(self, request: Request, response: Response) -> None:
        """Add the session cookie to `response`. `request` must be authenticated."""
        # Behind a TLS proxy the connection itself is unencrypted, so only the headers show HTTPS.
        scheme = request.headers.get("origin") or request.headers.get("x-forwarded-proto", "")
        is_https = scheme.startswith("https")
        response.set_cookie(
            self._cookie_name, self._session_id, httponly=True, samesite="strict", secure=is_https
        )


class AccessControlMiddleware:
    """ASGI middleware that enforces `policy` before any route of `app` runs."""

    def __init__(self, app: ASGIApp, policy: AccessPolicy) -> None:
        self._app, self._policy = app, policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
                if message["status"] == 401:
                    headers["WWW-Authenticate"] = "Bearer"
            await send(message)

        handler = self._check_request(Request(scope), scope["path"]) or self._app
        return await handler(scope, receive, send_with_headers)

    def _check_request(self, request: Request, path: str) -> Response | None:
        """Return the error response that rejects `request`, or None if it may proceed."""
        host = request.headers.get("host", "")
        if not self._policy.is_allowed_host(host):
            return make_error_response(403, "the host name is not allowed; use --allow-host NAME")
        if path == "/":  # The page contains no data, so any site may link to it.
            return None
        is_same_site = request.headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        allowed_origins = None, f"http://{host}", f"https://{host}"
        if not (is_same_site and request.headers.get("origin") in allowed_origins):
            return make_error_response(403, "cross-origin requests are not allowed")
        if path.startswith("/static/") or self._policy.is_authenticated(request):
            return None
        message = "the token is missing or invalid; send the header `Authorization: Bearer TOKEN`"
        return make_error_response(401, message)


def make_error_response(status: int, message: str) -> JSONResponse:
    """Return a response with the HTTP `status` and the body `{"error": message}`."""
    return JSONResponse({"error": message}, status)
