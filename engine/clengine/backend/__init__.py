"""Stage 4: executing a plan."""
