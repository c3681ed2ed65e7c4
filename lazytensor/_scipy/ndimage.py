"""`scipy.ndimage`."""

from lazytensor._scipy import filters, splines

FUNCTIONS = filters.FUNCTIONS | splines.FUNCTIONS
