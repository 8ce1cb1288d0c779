"""Starts and stops a local Ray and MLflow."""
