"""The LLM load client and what it sends."""
