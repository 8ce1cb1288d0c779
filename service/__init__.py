"""The controller and the `dpl` command."""
