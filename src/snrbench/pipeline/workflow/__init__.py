"""What the rules ask of the plan, and what they ask a scheduler for."""
