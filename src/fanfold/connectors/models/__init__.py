"""Asks language models for answers and embeddings, at any service that has OpenAI's API."""
