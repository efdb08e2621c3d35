"""Plans several models that share the devices' memory."""
