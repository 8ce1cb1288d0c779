"""Users' names in CSV files."""


def spreadsheet_text(name: str) -> str:
    """With a leading apostrophe, if a spreadsheet would otherwise run it as a formula."""
    return f"'{name}" if name.startswith(tuple("=+-@")) else name
