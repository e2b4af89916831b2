"""Playing whole episodes with fixed weights."""
