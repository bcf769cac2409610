"""Decides the role that a request needs. It goes by method and path, so no new route is open."""

import re

from unlearnd.contracts.keys import Role

_PUBLIC_PATHS = {"/", "/livez", "/readyz", "/public-key", "/docs", "/redoc", "/openapi.json"}
_DASHBOARD_FILES = "/dashboard/"
_ADMIN_RESOURCES = {"keys", "projects", "queue", "signing-keys"}
_POSTS_THAT_READ = re.compile(
    r"/(unlearn/preview|requests/preview|requests/[^/]+/check|lookup|exclusions/check|lists)"
)


def role_needed(method: str, path: str) -> Role | None:
    """Returns the least role that may make the request, or None if it needs no key."""
    if path in _PUBLIC_PATHS or path.startswith(_DASHBOARD_FILES):
        return None
    if path.lstrip("/").partition("/")[0] in _ADMIN_RESOURCES:
        return "admin"
    if method in ("GET", "HEAD", "OPTIONS") or (
        method == "POST" and _POSTS_THAT_READ.fullmatch(path)
    ):
        return "read"
    return "write"
