"""The `hetplan` command."""
