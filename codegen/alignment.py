"""Where arrays may start."""

ALIGNMENT = 128
PAGE = 4096


def round_up(size: int, multiple: int = ALIGNMENT) -> int:
    return -(-size // multiple) * multiple


def stagger(number: int) -> int:
    """An offset within a page. Arrays that start at the same one would fight for cache sets."""
    return number * 5 * ALIGNMENT % PAGE
