"""Models turn parameters and an example into a structure. Those with a closed form also count and re-estimate."""
