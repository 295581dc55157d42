"""What a forward saves for its backward, and in which form."""
