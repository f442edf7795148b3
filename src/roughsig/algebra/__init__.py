"""Words, truncated tensors and Lie elements."""
