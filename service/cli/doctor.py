"""`dpl doctor`, the first command on a new machine."""

import typer

from service.cli.options import AsJson, Device
from service.cli.terminal import print_json, say


def doctor(device: Device = "auto", as_json: AsJson = False) -> None:
    """Test this machine: its GPU and driver, its arithmetic, a pause, and each preset's memory and speed."""
    from dpl_core.bench.doctor import run_checks

    checks = []
    for check in run_checks(device):
        checks.append(check._asdict())
        say(f"{'ok' if check.ok else 'FAILED':7}{check.name}: {check.detail}", stderr=as_json)
    ok = all(check["ok"] for check in checks)
    if as_json:
        print_json({"ok": ok, "checks": checks})
    if not ok:
        raise typer.Exit(1)
