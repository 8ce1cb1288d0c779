"""`dpl doctor`, which tests this machine."""


def doctor() -> None:
    """Test this machine's devices."""
