"""The controller and the `dpl` command.

A job's way: `api/submission.py` checks and queues it, `jobs/scheduler.py` starts it when there is room,
`jobs/attempts.py` submits it to Ray, and Ray runs `workers/driver.py`. `kinds/` says how kinds of job differ.
"""
