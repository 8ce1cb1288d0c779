"""Makes users' names safe to write into CSV files."""


def spreadsheet_text(name: str) -> str:
    """Adds a leading apostrophe if a spreadsheet would otherwise run the name as a formula."""
    return f"'{name}" if name.startswith(tuple("=+-@")) else name
