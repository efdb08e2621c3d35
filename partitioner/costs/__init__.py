"""What each operation costs on each device."""
