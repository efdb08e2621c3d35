"""The searches, which see a problem as arrays and give steps with a lower bound."""
