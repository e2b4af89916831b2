"""Explorers choose the actions that are played in training, one to a file."""
