"""What the transforms for faults of order share."""
