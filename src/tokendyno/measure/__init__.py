"""Runs points and sweeps against a server."""
