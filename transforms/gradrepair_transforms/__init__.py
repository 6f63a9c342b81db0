"""The built-in transforms, one to a file, in two families. `_helpers` holds what they share."""
