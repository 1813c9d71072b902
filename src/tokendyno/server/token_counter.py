"""Chooses what counts tokens, and learns how many the server adds to a prompt."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tokendyno.config.settings import Settings
from tokendyno.core.errors import InputError, RunError
from tokendyno.server.discovery import ServerInfo
from tokendyno.server.http import ServerHttp
from tokendyno.server.tokenizer import ServerTokenizer
from tokendyno.workload.prompts import Prompts
from tokendyno.workload.tokenizer import Tokenizer, is_hub_name, load_tokenizer

_ASKED_TIMEOUT_S, _GUESSED_TIMEOUT_S = 60.0, 10.0
_LONGEST_LIKELY_TEMPLATE = 128
BYTES_A_TOKEN = 4
NO_TOKENIZER = "No tokenizer was found, so prompt lengths are approximate. Give one with --tokenizer."


@dataclass
class TokenCounter:
    tokenizer: Tokenizer | ServerTokenizer | None
    prompts: Prompts
    template_tokens: int | None = None
    starts_thinking: bool = False
    tokens_a_word: float = 1.0  # corrected only where there is no tokenizer

    def text_tokens_for(self, input_tokens: int) -> int:
        return max(1, round((input_tokens - (self.template_tokens or 0)) / self.tokens_a_word))

    def estimate(self, text: str, ask_server: bool = False) -> int:
        """Exact with a tokenizer. The server's is asked only where the count decides what is sent."""
        counted = self.count(text) if ask_server or isinstance(self.tokenizer, Tokenizer) else None
        return counted or max(1, len(text.split()), len(text.encode()) // BYTES_A_TOKEN)

    def without_server(self) -> "TokenCounter":
        """For a worker, in place of one that asks the server. It writes the same prompts, unless each is counted."""
        return replace(self, tokenizer=None, prompts=Prompts(None) if self.prompts.counts_each else self.prompts)

    def needs_second_count(self, written: int, counted: int) -> bool:
        """Without a tokenizer, one count cannot tell a long template from words of several tokens."""
        return not self.tokenizer and counted - written > _LONGEST_LIKELY_TEMPLATE

    def calibrate(self, first: tuple[int, int], second: tuple[int, int] | None) -> list[str]:
        """Learns from the tokens written in a prompt and the server's count of it. Returns notes on surprises."""
        (written, counted), expected = first, self.template_tokens
        if was_cut(written, counted):
            return [
                f"The server counted {counted:,} tokens in a prompt of about {written:,}: it may be cutting prompts "
                "short. Raise its context size, or use a shorter --profile."
            ]
        if second and second[0] < written:
            slope = (counted - second[1]) / (written - second[0])
            if slope < 0.5:
                return []  # the count hardly depends on the prompt, so there is nothing to learn
            self.tokens_a_word = slope
        self.template_tokens = max(0, round(counted - self.tokens_a_word * written))
        if self.tokenizer and expected is not None and abs(counted - written - expected) > 1:
            return [
                f"The tokenizer ({self.tokenizer.name}) counted {written + expected:,} tokens in a prompt, and the "
                f"server {counted:,}. The server's count is the one reported. Is it the model's own tokenizer?"
            ]
        return []

    def count(self, text: str) -> int | None:
        with suppress(RunError):
            return self.tokenizer.count(text) if self.tokenizer else None
        self.tokenizer = None  # the server has gone; do not wait for it once for each request
        return None


def was_cut(written: int, counted: int) -> bool:
    return counted < 0.8 * written


def choose_token_counter(
    settings: Settings, server: ServerInfo, channels: Sequence[ServerHttp], notes: list[str]
) -> TokenCounter:
    """The first of `channels` that has /tokenize is used: a router may lack it where its workers have it."""
    if (settings.tokenizer or "").lower() == "none":
        return TokenCounter(None, Prompts(None))
    local = load_tokenizer(settings.tokenizer, _ASKED_TIMEOUT_S) if settings.tokenizer else _guess_tokenizer(server)
    remote = next(filter(None, (ServerTokenizer.find(channel, server.model) for channel in channels)), None)
    if settings.workload.audio:  # only transcriptions are counted
        return TokenCounter(local or remote, Prompts(None))
    if local:
        token_counter = TokenCounter(local, Prompts(local.count, local.words()))
        counted = remote.count(token_counter.prompts.text(500, [0])) if remote else 500
        if counted == 500:
            return _with_template(token_counter, remote, settings)
        if settings.tokenizer:
            notes.append(f"The server counts {counted} tokens where {local.name} counts 500. Check --tokenizer.")
            return _with_template(token_counter, None, settings)
    if remote:
        return _with_template(TokenCounter(remote, Prompts(remote.count)), remote, settings)
    notes.append(NO_TOKENIZER)
    return TokenCounter(None, Prompts(None))


def _guess_tokenizer(server: ServerInfo) -> Tokenizer | None:
    """A name that is only an alias is not looked up, and the Hub gets one try."""
    folders = [name for name in server.tokenizer_names if _has_tokenizer_file(name)]
    for name in folders + [name for name in server.tokenizer_names if is_hub_name(name)][:1]:
        with suppress(InputError):
            return load_tokenizer(name, _GUESSED_TIMEOUT_S)
    return None


def _has_tokenizer_file(name: str) -> bool:
    with suppress(OSError, ValueError):
        return Path(name, "tokenizer.json").is_file()
    return False


def _with_template(token_counter: TokenCounter, remote: ServerTokenizer | None, settings: Settings) -> TokenCounter:
    """Finds what the server adds to a prompt, without asking it to generate."""
    tokenizer, text = token_counter.tokenizer, token_counter.prompts.text(16, [0])
    assert tokenizer
    if settings.workload.endpoint == "rerank":
        return token_counter  # only the check request shows what the server puts between a query and a document
    if settings.workload.endpoint_type.takes_chat:
        options = settings.extra_body.get("chat_template_kwargs")
        options = options if isinstance(options, dict) else {}
        rendered = tokenizer.render_chat(text, options)
        token_counter.starts_thinking = (rendered or "").rstrip().endswith("<think>")
        total = (remote and remote.count_chat(text, options)) or (rendered and tokenizer.count(rendered))
    else:
        total = (remote or tokenizer).count(text, special_tokens=True)
    if total and total >= (own := tokenizer.count(text)):
        token_counter.template_tokens = total - own
    return token_counter
