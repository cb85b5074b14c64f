"""The release's number. A sidecar gives way only to a higher one."""

__version__ = "1.1.0"
