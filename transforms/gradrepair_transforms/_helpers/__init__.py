"""Code that several transforms share. Nothing here is a transform."""
