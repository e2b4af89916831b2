"""Reads run folders and other people's files into curves."""
