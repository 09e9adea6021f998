"""The built-in OpenAI-compatible server and its back ends."""
