"""`snrbench doctor`: one tiny job of each kind that a study submits, and what each one finds."""
