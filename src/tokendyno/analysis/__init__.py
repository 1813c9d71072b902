"""Metrics, verdicts and findings, as pure functions."""
