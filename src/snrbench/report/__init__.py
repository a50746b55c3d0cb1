"""From datasets to self-contained HTML pages. Knows nothing of backends."""
