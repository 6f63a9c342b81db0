"""Starts one run: its supervisor, each of its Python processes, and the program in them."""
