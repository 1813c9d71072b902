"""Vega-Lite as one script, for a page that needs no network."""

import os
import subprocess
import sys
import threading
import zlib
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from tokendyno.core.errors import RunError
from tokendyno.formats.atomic import write_atomically

_BUNDLE = "import sys, vl_convert; sys.stdout.buffer.write(vl_convert.javascript_bundle().encode())"


_bundling = threading.Lock()


def prepare_chart_library() -> None:
    """Lets the first report on a machine bundle it while the results are read."""

    def prepare() -> None:
        with suppress(RunError):  # the report meets it again, and says so
            chart_library()

    threading.Thread(target=prepare, daemon=True).start()


def chart_library() -> bytes:
    with _bundling:
        return _bundle()


@cache
def _bundle() -> bytes:
    """Bundling takes two seconds and 150 MB, so it runs in a process of its own, and is kept in the user's cache."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111  # never raises
    file = folder / "tokendyno" / f"vega-lite-{version('vl-convert-python')}.js.zlib"
    with suppress(OSError, zlib.error):  # its checksum shows damage, and it is then bundled again
        return zlib.decompress(file.read_bytes())
    bundling = subprocess.run([sys.executable, "-P", "-c", _BUNDLE], capture_output=True, check=False)
    if bundling.returncode:
        cause = bundling.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RunError(f"The chart library could not be bundled ({cause}). Install vl-convert-python again.")
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, lambda stream: stream.write(zlib.compress(bundling.stdout, 1)))
    return bundling.stdout
