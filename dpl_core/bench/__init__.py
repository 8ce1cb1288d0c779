"""Estimates a job's cost, and times the product's steps against a plain PyTorch baseline."""
