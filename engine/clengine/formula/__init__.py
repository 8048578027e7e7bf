"""Formulas: their text, their functions and their values."""
