"""The solver of positive definite systems. It is compiled once, and serves every spec."""
