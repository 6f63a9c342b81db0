"""Transforms for a write in place: to a tensor that a backward needs, to a leaf, or to a view that PyTorch guards."""
