"""Where and how compiled steps run: devices, hosts, memory, signals and the terminal."""
