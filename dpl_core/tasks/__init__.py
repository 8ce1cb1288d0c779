"""One module per stage kind, and the runner."""
