"""Finding plugins, and holding them to the API. Nothing here is public. Start at `registry`."""
