"""One relaxation of one pattern: what it holds, where it starts, and what moves it."""
