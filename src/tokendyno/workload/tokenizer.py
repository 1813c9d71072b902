"""A model's own tokenizer and chat template, from a folder or the Hugging Face Hub."""

import json
import os
import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from tokendyno.core.documents import text_of
from tokendyno.core.errors import InputError
from tokendyno.core.memory import release_freed
from tokendyno.core.spool import Spool
from tokendyno.workload.hub import fetch_from_hub

_FILES = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_WORD_IDS = 20_000  # low ids are the frequent pieces
_FIX = "Give a Hub name or a folder with tokenizer.json, or --tokenizer none."


class NoTokenizerJson(InputError):
    """The model exists, and keeps its tokenizer in another form, as Kimi does."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"--tokenizer: {name} has no tokenizer.json, and tokendyno reads no other form. "
            "Leave out --tokenizer, and the server will count the tokens."
        )


class Tokenizer:
    def __init__(self, name: str, folder: Path, file: str = _FILES[0]) -> None:
        self.name = name
        self._folder = folder
        try:
            self._keep((folder / file).read_bytes())
            self._load()
        except (OSError, ValueError) as error:
            raise InputError(f"--tokenizer: cannot read {folder / file}: {error}. {_FIX}") from None

    def __getstate__(self) -> tuple[str, Path, bytearray]:
        """A worker on another host does not have the file."""
        return self.name, self._folder, self._json()

    def __setstate__(self, state: tuple[str, Path, bytearray]) -> None:
        self.name, self._folder, data = state
        self._keep(data)
        self._load()

    def _keep(self, data: bytes | bytearray) -> None:
        """A copy on disk, since the file may change during the run."""
        self._copy = Spool(None)
        self._copy.append(memoryview(data))
        self._compiled: Any = None

    def _json(self) -> bytearray:
        return self._copy.read(0, len(self._copy))

    def _load(self) -> Any:
        if not self._compiled:
            import tokenizers

            parsed = tokenizers.Tokenizer.from_str(text_of(bytes(self._json())))
            parsed.padding = parsed.truncation = None
            release_freed()  # each step leaves behind about as much as it keeps
            self._compiled = parsed.compile()
            del parsed
            release_freed()
        return self._compiled

    def unload(self) -> None:
        """Frees its memory. The next count loads it again, which takes too long for a timed loop."""
        self._compiled = None
        release_freed()

    def count(self, text: str, special_tokens: bool = False) -> int:
        if not (text or special_tokens):
            return 0
        return len(self._load().encode(text, add_special_tokens=special_tokens))

    def words(self) -> list[str]:
        """The lower-case words in the vocabulary that are one token after a space."""
        compiled = self._load()
        ids = range(min(_WORD_IDS, compiled.get_vocab_size()))
        pieces = dict.fromkeys(compiled.decode([token]).strip() for token in ids)
        after_one = self.count("the") + 1
        return [word for word in pieces if re.fullmatch("[a-z]{3,}", word) and self.count(f"the {word}") == after_one]

    def render_chat(self, text: str, options: dict[str, Any]) -> str | None:
        """One user message in the chat template, if there is a template that can be run."""
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        config: dict[str, Any] = {}
        with suppress(Exception):  # a template is a program, and may fail in any way; the server's count then decides
            with suppress(FileNotFoundError):
                config = json.loads(text_of((self._folder / _FILES[1]).read_bytes()))
            with suppress(FileNotFoundError):
                config["chat_template"] = text_of((self._folder / _FILES[2]).read_bytes())
            template = config["chat_template"]
            if isinstance(template, list):
                template = next(entry["template"] for entry in template if entry["name"] == "default")
            environment = ImmutableSandboxedEnvironment(
                trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
            )
            special = {
                name: token["content"] if isinstance(token, dict) else token
                for name, token in config.items()
                if name.endswith("_token") and token
            }
            return environment.from_string(template).render(
                special | options,
                messages=[{"role": "user", "content": text}],
                add_generation_prompt=True,
                strftime_now=datetime.now().strftime,
            )
        return None


def is_hub_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)) and not name.endswith(".gguf")


def load_tokenizer(name: str, timeout_s: float) -> Tokenizer:
    path = Path(os.path.expanduser(name))  # noqa: PTH111  # Path.expanduser raises for an unknown user
    with suppress(OSError):
        if path.is_file():
            return Tokenizer(name, path.parent, path.name)
        if path.is_dir():
            if not (path / _FILES[0]).exists():
                raise NoTokenizerJson(name)
            return Tokenizer(name, path)
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name):
        raise InputError(f"--tokenizer: there is no folder {name}. {_FIX}")
    folder, absent = fetch_from_hub(name, _FILES, timeout_s)
    if absent:
        raise NoTokenizerJson(name)
    if not folder:
        raise InputError(
            f"--tokenizer: '{name}' is no folder, and its tokenizer.json could not be fetched from the Hub. "
            "Check the name and the network; a gated model needs HF_TOKEN. If the model has no such file, leave out "
            "--tokenizer, and the server will count the tokens."
        )
    return Tokenizer(name, folder)
