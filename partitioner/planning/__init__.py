"""Decides where each operation runs."""
