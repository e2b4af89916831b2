"""Faster ways for a CPU to compute what the plain formulas compute."""
