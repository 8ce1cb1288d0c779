"""The code that computes each kind of stage, and the runner that calls it."""
