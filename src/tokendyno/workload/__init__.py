"""What to send: seeded prompts of exact length."""
