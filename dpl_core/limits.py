"""The stated limits, and the label value that bounds the number of classes."""

IGNORE = 255

MAX_CLASSES = 255
MAX_PIXELS = 2**28
MAX_FILES = 1_000_000
MAX_MASK_VALUES = 65_536
MAX_DOCUMENT_BYTES = 2**20
MAX_DOCUMENT_DEPTH = 16
MAX_DOCUMENT_VALUES = 20_000
