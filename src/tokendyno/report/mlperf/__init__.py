"""MLPerf's pairs, records and checks, for the terminal, Markdown and a page."""
