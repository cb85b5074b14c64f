"""One module a page: what its template is given, and what its buttons do."""
