"""Where Temporal and the store are."""

from __future__ import annotations

from msgspec import Struct

KEY = "temporal"
"""Under which a run on Temporal keeps its own state in `RunState.extra`."""
API_KEY_VARIABLE = "TEMPORAL_API_KEY"


class Cluster(Struct, frozen=True, kw_only=True):
    address: str
    """`HOST:PORT`."""
    namespace: str = "default"
    task_queue: str = "fanfold"
    tls: bool | None = None
    """By default, on if there is an API key or a certificate."""
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    api_key: str | None = None
    """Never put on record: a resume reads it from the environment."""
    store: str | None = None
    """An fsspec URL. By default, a folder beside the journal."""
    chunks: int | None = None
    """How many run at once: over the whole run for a client, and in the process for a worker."""
