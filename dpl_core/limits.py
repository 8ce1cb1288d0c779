"""The limits that the docs state, and the label of pixels that have no class."""

IGNORE = 255

MAX_CLASSES = 255
MAX_PIXELS = 2**28
MAX_FILES = 1_000_000
MAX_MASK_VALUES = 65_536
MAX_DOCUMENT_BYTES = 2**20
MAX_DOCUMENT_DEPTH = 16
MAX_DOCUMENT_VALUES = 20_000
MAX_TRIALS = 256
