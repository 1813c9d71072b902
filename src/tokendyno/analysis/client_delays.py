"""When a delay of the client is large enough to matter, and the words of the warning."""

from tokendyno.core.findings import Code
from tokendyno.core.results import Caution, ClientLoad

TOLERANCE = 0.05  # the share by which the client's delays may change a figure
_HARMLESS_DELAY_MS = 5.0  # within an ordinary scheduler's jitter
_UNSEEN_DELAY_MS = 5.0  # a pause may begin with a poll, whose wait is not counted as a delay


def is_beyond_jitter(delay_ms: float) -> bool:
    return delay_ms > _HARMLESS_DELAY_MS


def distorts(delay_ms: float, figure_ms: float) -> bool:
    return is_beyond_jitter(delay_ms) and delay_ms > TOLERANCE * figure_ms


def most_stretch_ms(client: ClientLoad) -> float:
    return client.read_delay_max_ms + _UNSEEN_DELAY_MS


def lesser_caution(what_happened: str) -> Caution:
    advice = "The point still counts. Give the client more --workers or an idle core."
    return Caution(Code.CLIENT_BOUND, f"{what_happened}. {advice}")


def held_up(client: ClientLoad) -> str:
    return f"the client was held up for as long as {client.read_delay_max_ms:.0f} ms"
