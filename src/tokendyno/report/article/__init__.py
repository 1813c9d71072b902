"""The report: one set of sections and charts, drawn as an HTML page or as Markdown with figures."""
