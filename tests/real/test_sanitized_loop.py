"""Damaged streams, through the event-stream parser and a read loop that is built with the sanitizers."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import tokendyno
from tokendyno.wire.kernel_timestamps import kernel_timestamps_available

SOURCE = Path(tokendyno.__file__).parent / "wire" / "_compiled_loop.c"
STREAMS = int(os.environ.get("TOKENDYNO_FUZZ_STREAMS", "600"))
FUZZ = """
import collections, importlib.util, random, sys

import tokendyno.wire

spec = importlib.util.spec_from_file_location("tokendyno.wire._compiled_loop", sys.argv[1])
sys.modules[spec.name] = tokendyno.wire._compiled_loop = importlib.util.module_from_spec(spec)

from support.many_streams import answers_read_and_sent
from support.read_loops import damaged, random_reads, random_stream, sample_from

errors = collections.Counter()
for seed in range(int(sys.argv[2])):
    own = random.Random(seed)
    stream = random_stream(own)
    reads = random_reads(own, stream.events, damaged)
    sample = sample_from("compiled", stream.api, reads)
    assert sample == sample_from("python", stream.api, reads), seed
    assert sample["error"] or 1 <= len(sample["token_ms"]) <= 2 * len(stream.events), seed
    assert "callback" not in (sample["error_message"] or ""), seed  # how httptools reports an exception of ours
    errors[sample["error"]] += 1
assert {None, "malformed reply", "stream cut"} <= errors.keys(), errors
for seed in range(3):
    read, sent = answers_read_and_sent("compiled", seed)
    assert read == sent, seed
"""


@pytest.mark.timeout(120 + STREAMS / 5)
@pytest.mark.skipif(not (kernel_timestamps_available() and shutil.which("gcc")), reason="needs Linux and GCC")
def test_no_damage_upsets_the_sanitizers_or_parts_the_loops():
    library = Path("_compiled_loop.abi3.so").absolute()
    checks = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-Wall", "-Wextra", "-Werror"]
    build = ["gcc", "-O1", "-g", "-shared", "-fPIC", "-I", sysconfig.get_path("include")]
    subprocess.run([*build, *checks, SOURCE, "-o", library], check=True)
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    environment = os.environ | {
        "LD_PRELOAD": runtime,
        "ASAN_OPTIONS": "detect_leaks=0",  # Python frees little at exit
        "PYTHONMALLOC": "malloc",  # so that each object has its own bounds
        "PYTHONPATH": os.pathsep.join(map(str, [SOURCE.parents[2], Path(__file__).parents[1]])),
    }
    command = [sys.executable, "-c", FUZZ, library, str(STREAMS)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
