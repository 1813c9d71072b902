"""Small JSON and TOML files, as people's editors save them."""

import json


def text_of(raw: bytes) -> str:
    """UTF-8, -16 or -32, with or without a byte-order mark, else Windows' own; with any line ends."""
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        text = raw.decode("cp1252")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
