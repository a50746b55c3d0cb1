"""The config: its keys, defaults and errors. No framework is imported here."""
