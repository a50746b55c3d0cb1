"""Running one job: take its lock, read its inputs, call the code that computes, and write."""
