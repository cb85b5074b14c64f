"""Checks on text before it is stored, sent or shown. This package imports nothing else of pi_memory.

`secrets` masks keys and passwords, `planted` spots instructions aimed at a later session, and `terminal`
escapes control characters.
"""
