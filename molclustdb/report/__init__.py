"""HTML pages and SVG plots, rendered from data that the analysis operations have already read."""
