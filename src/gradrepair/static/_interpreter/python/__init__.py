"""What Python's own constructs do. Whatever concerns a tensor or a layer is left to `state.Library`."""
