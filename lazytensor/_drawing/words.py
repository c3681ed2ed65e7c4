"""Quantities as a plan and its drawing both spell them."""


def size_in_words(nbytes: float) -> str:
    for unit in "B", "kB", "MB":
        if nbytes < 999.5:
            return f"{nbytes:.3g} {unit}"
        nbytes /= 1000
    return f"{nbytes:.4g} GB"
