"""The types of a finished job's `result`."""

from typing import Any

AnyResult = dict[str, Any]
