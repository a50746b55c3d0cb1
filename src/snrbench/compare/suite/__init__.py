"""The benchmark suite: its tasks, its leaderboard, and the stored results of the built-ins."""
