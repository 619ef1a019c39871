"""Run the example, the tests or the linters, each in an environment made for it.

python run.py example | test [pytest's arguments] | lint
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
TASKS = {
    "example": (".", [["examples/eight_schools.py"]]),
    "test": (".[test]", [["-m", "pytest", "--numprocesses=auto", "--dist=loadfile"]]),
    "lint": (
        ".[lint]",
        [["-m", "ruff", "check"], ["-m", "ruff", "format", "--check"], ["-m", "mypy"]],
    ),
}


def main(task: str = "", *arguments: str) -> int:
    if task not in TASKS:
        sys.exit(__doc__)
    requirement, commands = TASKS[task]
    home = ROOT / f".venv-{task}"
    python = home / ("Scripts" if os.name == "nt" else "bin") / "python"
    venv.create(home, with_pip=not home.exists())
    install = ["-m", "pip", "install", "--quiet", "--editable", requirement]
    # The test processes already fill the cores.
    environment = {"OMP_NUM_THREADS": "1", **os.environ}
    for command in [install, *([*command, *arguments] for command in commands)]:
        if code := subprocess.call([python, *command], cwd=ROOT, env=environment):
            return code
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
