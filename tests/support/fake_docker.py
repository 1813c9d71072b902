"""Stands in for Docker's client. As with the real one, a container is no descendant of `run`, and outlives it."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

verb, *words = sys.argv[1:]
containers = Path("containers")
containers.mkdir(exist_ok=True)
if verb == "run":
    _, label, _image, *command = words
    detach = "import subprocess, sys; print(subprocess.Popen(sys.argv[1:], stdout=-3, start_new_session=True).pid)"
    pid = subprocess.run([sys.executable, "-c", detach, *command], env={}, stdout=-1, stderr=-3).stdout
    (containers / pid.decode().strip()).write_text(label)
    time.sleep(600)
elif verb == "ps":
    print(*(file.name for file in containers.iterdir() if f"label={file.read_text()}" == words[-1]))
elif verb == "stop":
    os.kill(int(words[-1]), signal.SIGTERM)
elif verb == "rm":
    (containers / words[-1]).unlink()
elif verb == "inspect":
    print(json.dumps([{"Image": "sha256:1", "Config": {"Image": "sim:latest"}}]))
elif verb == "image":
    print(json.dumps([{"RepoDigests": ["sim@sha256:abc"]}]))
