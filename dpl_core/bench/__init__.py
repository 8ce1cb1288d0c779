"""The product's steps, timed against plain ones."""
