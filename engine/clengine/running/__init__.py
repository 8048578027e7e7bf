"""Stage 5: data, chunks of steps, sweeps and progress."""
