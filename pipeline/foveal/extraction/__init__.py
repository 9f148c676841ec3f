"""Isolated decoding, feature extraction and vocabulary fitting."""
