"""Gymnasium's environments and spaces."""
