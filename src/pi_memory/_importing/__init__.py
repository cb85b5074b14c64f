"""Read other programs' rules and memory files into facts that each make sense alone. Nothing here writes.

`sources.read` picks the files and their reader: `prose` for Markdown and plain text, `records` for JSON.
"""
