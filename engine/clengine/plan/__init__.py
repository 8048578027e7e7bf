"""Stage 3: what one step computes, as loops and assignments that any backend can execute."""
