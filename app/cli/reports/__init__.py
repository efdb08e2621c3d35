"""Results, in a few lines for a person."""
