"""Holds the loader that every stored MLflow model names, so its path never changes."""
