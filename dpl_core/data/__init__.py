"""Finds, decodes, checks and samples users' files. It never imports torch."""
