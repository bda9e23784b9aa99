#!/usr/bin/env python3
"""Run molclustdb from this checkout, which requires only Python.

python3 run.py demo             run the demo, or any other molclustdb command
python3 run.py test [ARGS]      run the tests on all cores, and pass ARGS to pytest

The first call installs molclustdb and its dependencies into .venv, in this directory.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

MIN_PYTHON_VERSION = (3, 11)
ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run_setup_command(error_message, *command):
    """Run `command`, and exit with `error_message` if it fails."""
    # Its output goes to stderr, so that stdout has only the output of molclustdb and can be piped.
    if subprocess.run(command, stdout=sys.stderr).returncode:
        sys.exit(f"Error: {error_message}")


def create_venv():
    if sys.version_info < MIN_PYTHON_VERSION:
        sys.exit(f"Error: molclustdb needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    if not find_spec("ensurepip"):
        sys.exit(
            "Error: this Python cannot create a virtual environment, because it lacks ensurepip. "
            "On Debian or Ubuntu, run `sudo apt install python3-venv` and try again."
        )
    run_setup_command(
        f"cannot create {VENV}. Check that its parent directory is writable.", sys.executable, "-m", "venv", VENV
    )


def ensure_installed(extra):
    """Install molclustdb with `extra`, unless that was done with the same pyproject.toml and checkout path."""
    stamp_path = VENV / f"installed-{extra}"
    expected_digest = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if PYTHON.exists() and stamp_path.exists() and stamp_path.read_text() == expected_digest:
        return
    if not (PYTHON.exists() and shutil.which("pip", path=PYTHON.parent)):
        create_venv()
    print(f"Installing molclustdb[{extra}] into {VENV}. This takes a minute or two.", file=sys.stderr)
    pip_command = PYTHON, "-m", "pip", "install", "--quiet", "--no-compile", "--disable-pip-version-check"
    run_setup_command(
        "pip could not install molclustdb. See its output above.", *pip_command, "--editable", f"{ROOT}[{extra}]"
    )
    stamp_path.write_text(expected_digest)


def main(arguments):
    if not arguments:
        print(__doc__, file=sys.stderr)
        sys.exit(2)
    if arguments[0] == "test":
        ensure_installed("test")
        os.chdir(ROOT)
        command = [PYTHON, "-m", "pytest", "--numprocesses=logical", "--dist=worksteal", *arguments[1:]]
    else:
        ensure_installed("embedded")
        command = [PYTHON, "-P", "-m", "molclustdb", *arguments]
    if os.name == "nt":
        sys.exit(subprocess.call(command))
    os.execv(PYTHON, command)  # replaces this process, so that the command receives signals directly


if __name__ == "__main__":
    main(sys.argv[1:])
