"""A head turns raw outputs into a distribution, and has a loss on it. One to a file."""
