"""The energy and its derivatives, as sums over each term's elements."""
