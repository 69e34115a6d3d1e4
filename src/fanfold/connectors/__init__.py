"""Files, HTTP, Kafka, SQL, caches and Python functions: one implementation each, for every dialect."""
