"""Sweeps: many variants of one job, and the table that compares them."""
