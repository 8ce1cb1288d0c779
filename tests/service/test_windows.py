import subprocess
import sys

import pytest

AS_ON_WINDOWS = """
import os, signal, sys, typer
for module, prefixes in ((os, ("EX_", "killpg")), (signal, ("SIGHUP", "SIGKILL"))):
    for name in [name for name in dir(module) if name.startswith(prefixes)]:
        delattr(module, name)
from service.cli.main import main
sys.platform = "win32"
main()
"""


@pytest.mark.parametrize(("argument", "status"), [("--help", 0), ("serve", 1)])
def test_windows_is_pointed_to_wsl(argument, status):
    done = subprocess.run([sys.executable, "-c", AS_ON_WINDOWS, argument], capture_output=True, text=True)
    assert done.returncode == status
    assert "inside WSL" in done.stdout + done.stderr
