"""What PyTorch's functions, tensors, layers and optimizers do. `library` is the way in."""
