class Unspecified(Exception):
    """Two correct implementations could differ here."""
