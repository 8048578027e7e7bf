"""What a backend runs: steps of learning, scores, replays and the calls of a `Network`."""
