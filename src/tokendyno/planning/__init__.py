"""The performance model of an inference engine."""
