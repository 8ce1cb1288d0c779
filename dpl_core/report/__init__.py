"""Writes what a finished job leaves: its scores, verdict, report page and model folder."""
