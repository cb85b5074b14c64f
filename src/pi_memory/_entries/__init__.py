"""Entries: the durable facts, each a bullet in a Markdown file.

`model` says what an entry is. `markdown` reads a file, with the help of `blocks` (which lines belong
together), `outline` (what stands above a bullet) and `inline` (escapes and comments). `splicing` changes
lines in a file, and `scope` holds the files of one scope.

`store` is the one way to change entries: each text passes the `gate`, and each change goes into `history`.
`review` holds the changes of a model that must wait for the user. `cues` holds what should bring each
entry up, once that has passed `cue_gate`.
"""
