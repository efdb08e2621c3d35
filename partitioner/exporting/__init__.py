"""Writes a plan in a form that runs without planning."""
