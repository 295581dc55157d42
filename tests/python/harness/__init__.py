"""Ways to run compiled programs, and to compare them with eager."""
