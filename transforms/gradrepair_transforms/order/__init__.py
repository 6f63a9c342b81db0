"""Transforms for a graph that is used after an update, after it was freed, or in a later iteration."""
