"""The web page and the HTML report: one view model, and the modules in static/ that draw it."""
