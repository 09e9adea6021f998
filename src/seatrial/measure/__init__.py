"""Takes measurements and returns records. Decides nothing."""
