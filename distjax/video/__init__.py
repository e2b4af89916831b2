"""`distjax watch`: a game beside the return distribution of each action."""
