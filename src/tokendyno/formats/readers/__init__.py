"""One file for each foreign format. Each has `matches(document)` and `read(document, file)`."""
