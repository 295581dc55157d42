"""Compiled graphs that outlast their process: for aot_compile and for caching_precompile."""
