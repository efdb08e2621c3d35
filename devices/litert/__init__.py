"""LiteRT's interpreter, alone or with external delegates."""
