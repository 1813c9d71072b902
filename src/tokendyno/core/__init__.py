"""Plain records, parsers of typed values, and errors. No I/O."""
