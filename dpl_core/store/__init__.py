"""Finished stages and the event log, on a shared filesystem. No torch."""
