"""Audits MLPerf Inference's published results, and runs its LoadGen against an endpoint."""
