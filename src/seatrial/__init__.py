"""Acceptance trials and a tiered KV cache for LLM inference platforms."""

__version__ = "0.1.0"
