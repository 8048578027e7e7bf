"""Stage 2: groups, terms and parameters, with their derivatives."""
