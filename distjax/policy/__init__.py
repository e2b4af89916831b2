"""A run's trained weights, outside training."""
