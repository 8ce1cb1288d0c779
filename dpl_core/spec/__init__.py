"""The job and sweep documents, their settings and presets. It imports nothing from the other packages."""
