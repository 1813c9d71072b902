"""Whether a server that may still be starting is up."""

from contextlib import closing
from typing import Any

from tokendyno.core.errors import InputError
from tokendyno.formats.fields import at
from tokendyno.measure.preflight import route_to
from tokendyno.measure.settings import Settings
from tokendyno.measure.side_channel import Answer, SideChannel
from tokendyno.wire.route import ENDPOINT_PATHS

_STARTING = (None, 502, 503)
_SMALLEST: dict[str, dict[str, Any]] = {
    "chat": {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1},
    "completions": {"prompt": "Hi", "max_tokens": 1},
    "embeddings": {"input": "Hi"},
}


def why_unready(settings: Settings, generating: bool) -> str | None:
    """With `generating`, it must also give a token. A refusal counts as ready: the run will say what is wrong."""
    try:
        route = route_to(settings.urls[0], settings)
    except InputError:
        return "nothing listens on its port"
    with closing(SideChannel(route, settings.secrets)) as channel:
        for path in (route.url.root_path + "/health", route.url.api_path + "/models"):
            if (listing := channel.call(path)).status in _STARTING:
                return f"{path} gives {_outcome(listing)}"
        endpoint, entries = settings.content.endpoint, at(listing.json(), "data")
        if not generating or endpoint not in _SMALLEST:
            return None
        if entries == [] and not settings.model:
            return "it lists no model"
        model = settings.model or (at(entries[0], "id") if isinstance(entries, list) else None)
        answer = channel.call(route.url.api_path + ENDPOINT_PATHS[endpoint], {"model": model, **_SMALLEST[endpoint]})
    failed = not answer.status or answer.status >= 500 or answer.status == 429 or at(answer.json(), "error")
    return f"a request for one token gives {_outcome(answer)}" if failed else None


def _outcome(answer: Answer) -> str:
    return "no answer" if not answer.status else "an error" if answer.status == 200 else f"HTTP {answer.status}"
