"""Groups runs into agents, chooses their common games and budget, and computes the scores."""
