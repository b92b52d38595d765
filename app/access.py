"""Who may call the server."""

import hashlib
import hmac
import ipaddress
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit

from app.refusal import Refusal
from earful.errors import SetupError
from earful.options import ServeOptions

KEY_VARIABLE = "EARFUL_API_KEY"


@dataclass(frozen=True)
class Access:
    key_digest: bytes | None = field(repr=False)
    """Ray stores and may log a replica's arguments, so the key itself is not among them."""
    origins: tuple[str, ...]

    @classmethod
    def from_environment(cls, options: ServeOptions, host: str) -> Self:
        """`host` is where the server really listens."""
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not key and not options.no_auth and not is_loopback(host):
            raise SetupError(
                f"Anyone who can reach {host} could use the server. Set {KEY_VARIABLE}, listen on 127.0.0.1 "
                "(in a config file, http_options.host), or pass no_auth=true (--no-auth)."
            )
        origins = (origin.strip().rstrip("/").lower() for origin in options.origins.split(","))
        return cls(_digest(os.fsencode(key)) if key else None, tuple(filter(None, origins)))

    def check(self, headers: Mapping[str, str], key_in_address: str = "") -> None:
        self._check_origin(headers.get("origin"), headers.get("host", ""))
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        key = bearer.strip().encode("latin-1") if scheme.lower() == "bearer" else key_in_address.encode()
        if self.key_digest and not hmac.compare_digest(_digest(key), self.key_digest):
            problem = "The API key is wrong." if key else "This server needs an API key."
            raise Refusal(
                "invalid_api_key", f"{problem} Send 'Authorization: Bearer KEY', or for a WebSocket ?api_key=KEY."
            )

    def _check_origin(self, origin: str | None, host: str) -> None:
        """Browsers send an `Origin`, and other clients mostly do not."""
        if origin is not None and origin.lower() not in self.origins and not self._is_own(origin, host):
            raise Refusal("origin_not_allowed", f"Pages of {origin} may not call this server; see its origins setting.")

    def _is_own(self, origin: str, host: str) -> bool:
        try:
            page = urlsplit(origin.lower())
        except ValueError:
            return False
        # A foreign site can point its own name at this address, so without a key a name proves nothing.
        trusted = self.key_digest or page.hostname == "localhost" or _address(page.hostname or "")
        return page.netloc == host.lower() and bool(trusted)


def is_loopback(host: str) -> bool:
    return host == "localhost" or bool((address := _address(host)) and address.is_loopback)


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
