from msgspec import Struct


class Status(Struct, frozen=True, kw_only=True):
    label: str
    completed: int
    failed: int
    share_done: float = 0.0
    point_left_s: float | None = None
    run_left_s: float | None = None  # a lower bound, since higher levels are slower


class Progress:
    """Hears how a run is going, and says nothing. `update` is called from the timed loop, so it must be quick."""

    def say(self, text: str) -> None:
        pass

    def update(self, status: Status) -> None:
        pass

    def close(self) -> None:
        pass
