"""The files that users bring and take away: arrays, images and tables."""
