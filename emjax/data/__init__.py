"""Examples and their supervision, in NumPy on the host, and their layout in blocks for the device."""
