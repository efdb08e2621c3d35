"""Plans for the bodies of branches and loops."""
