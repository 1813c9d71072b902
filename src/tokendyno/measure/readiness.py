"""Whether a server that may still be starting is up."""

from contextlib import closing

from tokendyno.core.errors import InputError
from tokendyno.measure.preflight import route_to
from tokendyno.measure.settings import Settings
from tokendyno.measure.side_channel import SideChannel

_STARTING = (None, 502, 503)


def answers(settings: Settings) -> bool:
    """It has a listener, and neither its health nor its list of models says that it is loading."""
    try:
        route = route_to(settings.urls[0], settings)
    except InputError:
        return False
    with closing(SideChannel(route, settings.secrets)) as channel:
        paths = (route.url.root_path + "/health", route.url.api_path + "/models")
        return all(channel.call(path).status not in _STARTING for path in paths)
