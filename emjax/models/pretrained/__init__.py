"""Frozen transformers of the BERT family. Their libraries are imported only when one is used."""
