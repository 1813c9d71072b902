"""A simulated engine behind an OpenAI-style API."""
