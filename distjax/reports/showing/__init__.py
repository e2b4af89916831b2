"""Turns a comparison into tables, figures and a page."""
