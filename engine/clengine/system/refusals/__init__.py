"""Well-formed specs that would silently learn nothing, or the wrong thing."""
