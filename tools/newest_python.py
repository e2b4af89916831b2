"""Prints the newest supported Python on the PATH or in pyenv. Runs on any Python 3."""

import os
import subprocess
import sys
from pathlib import Path

SUPPORTED = ("3.13", "3.12", "3.11")


def main() -> None:
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    folders = [*map(Path, os.get_exec_path()), *sorted(pyenv.glob("versions/*/bin"), reverse=True)]
    for version in SUPPORTED:
        for python in (folder / ("python" + version) for folder in folders):
            # A pyenv shim can exist and not run, and Debian's Python can lack ensurepip.
            check = [str(python), "-c", "import ensurepip, ssl, venv"]
            if os.access(python, os.X_OK) and not subprocess.call(check, stderr=subprocess.DEVNULL):
                print(python)
                return
    sys.exit(
        "distjax needs Python 3.11 to 3.13 with its venv module; or give make PYTHON=/its/path"
    )


if __name__ == "__main__":
    main()
