"""Stage 1: text to a validated, frozen description."""
