"""A debugger for trained neural networks."""
