"""The Python calls. Each has its own module, so that it imports only what it needs."""
