"""The statements that a plan is made of, and what rewrites and checks them."""
