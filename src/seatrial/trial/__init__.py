"""Runs things in order: preflight, gates, arms, the engine, and the seal on the evidence."""
