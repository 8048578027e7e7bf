"""Stage 6: the netCDF layout."""
