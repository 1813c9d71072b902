"""The hot path: sockets, HTTP, event streams and server dialects."""
