"""The record types, the run directory and its signatures."""
