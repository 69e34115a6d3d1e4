"""Makes and serves HTTP calls. Dialects use `client`, `ports`, `server` and `urls`, which import no HTTP library."""
