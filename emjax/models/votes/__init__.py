"""Models of the votes that heuristics and workers cast."""
