"""The exact search for a layout within a capacity."""
