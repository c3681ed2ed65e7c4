"""A picture of a plan, as SVG that needs nothing but a browser."""
