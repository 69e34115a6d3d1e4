"""Files, HTTP and Kafka: one implementation each, for every dialect."""
