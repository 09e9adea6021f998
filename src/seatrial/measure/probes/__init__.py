"""Baseline measurements, one file a kind."""
