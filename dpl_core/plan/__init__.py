"""Compiles a job document to keyed stages. It never imports torch."""
