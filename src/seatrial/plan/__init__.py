"""The plan's schema, its criteria, and the reader that points at the line at fault."""
