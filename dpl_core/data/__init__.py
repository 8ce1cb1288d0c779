"""Finding, decoding, checking and sampling users' files. No torch."""
