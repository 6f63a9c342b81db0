"""What the transforms for in-place writes share."""
