"""Turns images and labels into training samples."""
