"""Mirrors event logs into MLflow.

Mirroring the same events twice changes nothing, since runs are found by tag and each metric carries
its event's time. So the caller may simply try again after an outage.
"""
