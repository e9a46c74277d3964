"""A bearer token for the SuperLink's Control API, which shares the port that sites connect to.

Flower's flags can neither bind that API elsewhere nor, without its enterprise edition, require a
login. Its configuration takes an authentication plugin, which its own middleware then enforces.
"""

import hmac
from collections.abc import Sequence
from dataclasses import dataclass, replace

import httpx
from flwr.common.constant import ACCESS_TOKEN_KEY
from flwr.supercore.auth.typing import AuthenticatedUser
from flwr.supercore.protobuf.client import ProtobufCall, ProtobufRequestContext
from flwr.supercore.utils import get_metadata_str
from flwr.superlink.auth_plugin import NoOpControlAuthnPlugin
from flwr.superlink.cli.flower_superlink import (
    _parse_superlink_lifespan_config,
    _run_superlink_http_api,
)

type Metadata = Sequence[tuple[str, str | bytes]]


def derive_token(secret: bytes) -> str:
    """`secret` is that of the `FlowerProcess`, which is random for each start."""
    return hmac.digest(secret, b"control", "sha256").hex()


class TokenPlugin(NoOpControlAuthnPlugin):
    """Admits the bearer of `token` as Flower's default account, and issues no token."""

    def __init__(self, token: str) -> None:
        self.token = token

    def validate_tokens_in_metadata(
        self, metadata: Metadata
    ) -> tuple[bool, AuthenticatedUser | None]:
        token = get_metadata_str(metadata, ACCESS_TOKEN_KEY) or ""
        if not hmac.compare_digest(token.encode(), self.token.encode()):
            return False, None
        return super().validate_tokens_in_metadata(metadata)

    def refresh_tokens(self, metadata: Metadata) -> tuple[None, None]:
        return None, None


@dataclass(frozen=True, repr=False)
class TokenInterceptor:
    """Adds `token` to each request of a Flower client."""

    token: str

    def intercept(self, context: ProtobufRequestContext, call_next: ProtobufCall) -> httpx.Response:
        context.request.headers["Authorization"] = f"Bearer {self.token}"
        return call_next(context)


def run_superlink() -> None:
    """Run `flower-superlink` with this process's arguments, and with `TokenPlugin`."""
    config = _parse_superlink_lifespan_config()
    assert config.superexec_auth_secret is not None
    plugin = TokenPlugin(derive_token(config.superexec_auth_secret))
    _run_superlink_http_api(replace(config, authn_plugin=plugin))
