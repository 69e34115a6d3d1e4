"""A deterministic simulator of whole runs, with their crashes, resumes and retries. See docs/simulation.md."""
