"""The trial: which choice trains a user's model best within a budget."""
