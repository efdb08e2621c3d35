"""Makes costs of the times that another tool took on a device that is elsewhere."""
