"""Pictures of a result. `overview.plot` arranges them, and `accessor` offers each by itself."""
