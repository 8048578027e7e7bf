"""From a stored result back to a network: its spec, its data and the weights of any step."""
