"""Find the entries that name a path, a package script or a make target which a repository no longer has.

`references` finds what an entry names, `repository` asks git, and `verdict` puts the two together.
"""
