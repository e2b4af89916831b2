"""The ring of frames and the priorities, as pure functions of a pytree that lives on the device."""
