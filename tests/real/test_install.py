"""The wheel, installed away from the checkout with only what it asks for."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

CHECKOUT, UV = Path(__file__).parents[2], Path(sys.executable).with_name("uv")
CAN_COMPILE = sys.platform == "linux" and shutil.which("cc")
LIBRARY = "tokendyno/wire/_compiled_loop.abi3.so"

pytestmark = [
    pytest.mark.timeout(600),
    pytest.mark.skipif(not UV.exists(), reason="needs uv beside Python, as `make` sets it up"),
]


def call(*command, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    done = subprocess.run(command, env=environment | variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def copy_the_source():
    shutil.copytree(CHECKOUT / "src", "copy/src", ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for name in ("pyproject.toml", "hatch_build.py", "README.md"):
        shutil.copy(CHECKOUT / name, "copy")


def read_loops(run):
    points = json.loads(Path(run, "run.json").read_text())["sweeps"][0]["points"]
    return {point["summary"]["client"]["read_loop"] for point in points}


def test_the_wheel_is_light_and_measures_reports_and_predicts(simulate):
    call(UV, "build", "--out-dir", "dist", CHECKOUT)  # the sdist, and from it the wheel
    call(UV, "venv", "--python", sys.executable, "fresh")
    pins = ["--constraint", CHECKOUT / "requirements-dev.txt"]
    call(UV, "pip", "install", "--compile-bytecode", "--python", "fresh/bin/python", *pins, *Path("dist").glob("*.whl"))
    assert sum(file.lstat().st_size for file in Path("fresh").rglob("*")) < 450e6
    flags = ["--profile=256x48", "--concurrency=1,4,16", "--out=run"]
    assert "simulated" in call("fresh/bin/tokendyno", "bench", simulate(), *flags)
    assert read_loops("run") == {"compiled" if CAN_COMPILE else "python"}
    assert "vegaEmbed" in Path("run/report.html").read_text()
    assert "Most worth measuring next" in call("fresh/bin/tokendyno", "predict", "run")


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_working_compiler_the_wheel_is_pure_python(compiler):
    call(UV, "build", "--wheel", "--out-dir", "dist", CHECKOUT, CC=compiler)
    (wheel,) = Path("dist").glob("*-py3-none-any.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert "tokendyno/wire/streams.py" in names
    assert LIBRARY not in names


@pytest.mark.skipif(not CAN_COMPILE, reason="needs Linux and a C compiler")
def test_an_install_from_a_git_url_has_the_compiled_loop():
    copy_the_source()
    git = ["git", "-C", "copy", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], ["commit", "--message=The source"]):
        call(*git, *step)
    call(UV, "venv", "--python", sys.executable, "fresh")
    call(UV, "pip", "install", "--python", "fresh/bin/python", "--no-deps", f"git+{Path('copy').absolute().as_uri()}")
    call("fresh/bin/python", "-c", "import tokendyno.wire._compiled_loop")


@pytest.mark.skipif(not CAN_COMPILE, reason="needs Linux and a C compiler")
def test_an_editable_install_compiles_beside_the_source_and_leaves_no_stale_loop():
    copy_the_source()
    call(UV, "venv", "--python", sys.executable, "fresh")
    install = [UV, "pip", "install", "--python", "fresh/bin/python", "--no-deps", "--reinstall", "-e", "copy"]
    call(*install)
    call("fresh/bin/python", "-c", "import tokendyno.wire._compiled_loop")
    call(*install, CC="false")
    assert not Path("copy/src", LIBRARY).exists()
