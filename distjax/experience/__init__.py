"""What an agent learns from: the replay, its samplers, and data sets."""
