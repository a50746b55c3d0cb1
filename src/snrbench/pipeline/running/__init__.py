"""Running one job: take its lock, open its inputs, do its work, and write its output."""
