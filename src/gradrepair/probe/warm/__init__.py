"""Imports torch once, in a server, and starts each run as a fork of that."""
