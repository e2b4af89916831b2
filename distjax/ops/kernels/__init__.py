"""Faster CPU versions of the networks' layers. Each gives the same result as the plain formula."""
