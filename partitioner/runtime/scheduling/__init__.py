"""Running steps and requests side by side."""
