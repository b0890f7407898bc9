"""Tables in any format, read by pandas and others, and the roles of their columns.

The modules here load pandas, so a command imports them once it runs.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Dialect:
    """What the user says about a file. Whatever is ``None`` is worked out from the file."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    encoding: str | None = None
    sheet: str | None = None  # of a workbook; or the array, or the member of a zip archive
