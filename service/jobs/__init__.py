"""The jobs in SQL, and the background loops that move them along.

`transitions.create` queues a job. Each second, the `reconciler` calls the `scheduler`, which starts queued
jobs in the order of `queue`, and `attempts`, which submits them to Ray. Ray then runs `workers/driver.py`.
The `mirror` copies the jobs' events to MLflow.
"""
