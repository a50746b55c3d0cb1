"""Training and scoring, written once for both backends."""
