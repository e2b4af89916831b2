"""Flax modules: torsos, dense and noisy layers, and the network that joins them."""
