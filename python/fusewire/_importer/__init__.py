"""Translates FX graphs of ATen operators into the plain data of _graph.py."""
