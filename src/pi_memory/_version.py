"""The release's number. A sidecar gives way only to a higher one."""

__version__ = "1.1.0"


def version_numbers(version: str) -> list[int]:
    """A release's number in a form that can be compared."""
    return [int(part) for part in version.split(".") if part.isdecimal()]
