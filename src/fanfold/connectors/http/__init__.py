"""HTTP, called and served. Dialects start at `client`, `ports`, `server` and `urls`, which import no HTTP library."""
