"""Results and progress, for people."""
