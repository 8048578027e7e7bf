"""Stage 7: questions put to a result."""
