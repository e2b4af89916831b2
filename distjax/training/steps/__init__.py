"""The device's half of the loop, as pure functions that know nothing of seeds or devices."""
