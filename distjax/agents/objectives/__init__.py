"""The objective is a weighted sum of terms, one to a file."""
