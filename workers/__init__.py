"""Runs jobs on Ray Train and sweeps on Ray Tune, and logs them to MLflow. Start at `driver.py`."""
