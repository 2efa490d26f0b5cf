"""Results as tables, charts and HTML pages. Nothing here runs a network."""
