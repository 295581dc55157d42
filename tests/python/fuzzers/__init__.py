"""Generators of random programs, and the command that checks them."""
