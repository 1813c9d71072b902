"""Whether the compiled read loop can be used. Installing builds it where there is a C compiler."""

import os
from collections.abc import Iterable
from importlib import import_module

from tokendyno.wire.kernel_timestamps import kernel_timestamps_available
from tokendyno.wire.route import Route


def is_built() -> bool:
    try:
        import_module("tokendyno.wire._compiled_loop")
    except ImportError:
        return False
    return True


def can_read(routes: Iterable[Route]) -> bool:
    """It needs the kernel's stamps, and does not decrypt."""
    is_wanted = os.environ.get("TOKENDYNO_COMPILED_LOOP") != "0"
    return is_wanted and kernel_timestamps_available() and not any(route.tls for route in routes) and is_built()
