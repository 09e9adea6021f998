"""Connects the store to engines, one file an engine."""
