"""Most events of a stream differ only in their text. Comparing the rest costs far less than parsing it."""

import re

import msgspec

from tokendyno.wire.dialects import UNDECODABLE, Choice, Delta, Event, decode_event

_LONGEST_CHUNK, _LONGEST_TEXT, _MOST_TEXTS = 2048, 64, 200_000
_TEXT_FIELD = re.compile(rb'"(content|text|reasoning_content|reasoning)": ?"((?:[^"\\]|\\.)+)"')
_PROBE = "probe"
_decode_text = msgspec.json.Decoder(str).decode

# By the length of a whole HTTP chunk, the line that opens it.
SIZE_LINES = {len(line := b"%x\r\n" % size) + size + 2: line for size in range(_LONGEST_CHUNK)}
# By what stands between the quotes. A model has only so many tokens, and all streams share one copy of each.
TEXTS: dict[bytes, str] = {}


def new_text(raw: bytes) -> str | None:
    try:
        text = _decode_text(b'"%s"' % raw)
    except UNDECODABLE:
        return None
    if len(raw) <= _LONGEST_TEXT and len(TEXTS) < _MOST_TEXTS:
        TEXTS[raw] = text
    return text


# What comes before the text, and after it to the end of the chunk; the length of both; and whether it is reasoning.
# A plain tuple unpacks several times as fast as a named one.
Template = tuple[bytes, bytes, int, bool]


def template_of(body: bytes) -> Template | None:
    """Of an event that carries text and nothing else. The parser must confirm where the text stands."""
    if not (field := _TEXT_FIELD.search(body)):
        return None
    head, tail, name = body[: field.start(2)], body[field.end(2) :], field[1].decode()
    try:
        event = decode_event(head[5:] + _PROBE.encode() + tail)
    except UNDECODABLE:
        return None
    if event.choices and (delta := event.choices[0].delta) and delta.content == "":
        delta.content = None
    only_text = Choice(text=_PROBE) if name == "text" else Choice(Delta(**{name: _PROBE}))  # type: ignore[arg-type]
    template = head, tail + b"\r\n", len(head) + len(tail) + 2, name.startswith("reasoning")
    return template if event == Event([only_text]) else None


def texts_of(data: bytes, template: Template) -> list[str] | None:
    """Of several chunks that came in one read, if all of them fit."""
    head, tail, frame, _ = template
    chunks, texts, tail_size = data.split(tail), [], len(tail)
    if chunks.pop():
        return None
    for chunk in chunks:
        size_line = SIZE_LINES.get(size := len(chunk) + tail_size, b"")
        raw = chunk.removeprefix(size_line).removeprefix(head)
        if not (size_line and len(size_line) + frame + len(raw) == size and (text := TEXTS.get(raw) or new_text(raw))):
            return None
        texts.append(text)
    return texts
