"""System files: their schema, how they are read, and the built-in ones."""
