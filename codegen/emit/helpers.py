"""The operations that take more than one expression of C, with NumPy's edge cases.

They are templates like those of `graph/elementwise.py`, keyed by name and dtype kinds.
"""

HELPERS: dict[str, dict[str, str]] = {
    "floor_divide": {
        "u": "return b ? a / b : 0;",
        "i": """
            if (b == 0) return 0;
            if (b == -1) return ({T})(({U})0 - ({U})a);  // the most negative value would trap
            return a / b - (a % b != 0 && (a < 0) != (b < 0));""",
        "f": """
            if (b == 0) return a / b;
            {T} rest = @fmod(a, b), quotient = (a - rest) / b;
            if (rest != 0 && (b < 0) != (rest < 0)) quotient -= 1;
            if (quotient == 0) return @copysign(({T})0, a / b);
            {T} whole = @floor(quotient);  // which rounding may have left just short
            return quotient - whole > ({T})0.5f ? whole + 1 : whole;""",
    },
    "remainder": {
        "u": "return b ? a % b : 0;",
        "i": """
            if (b == 0 || b == -1) return 0;
            {T} rest = a % b;
            return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;""",
        "f": """
            {T} rest = @fmod(a, b);
            if (rest == 0) return @copysign(({T})0, b);
            return (b < 0) != (rest < 0) ? rest + b : rest;""",
    },
    "fmod": {"u": "return b ? a % b : 0;", "i": "return b == 0 || b == -1 ? 0 : a % b;"},
    "power": {
        "iu": """
            {U} result = 1, square = ({U})a;
            for (; b > 0; b >>= 1, square *= square)
                if (b & 1) result *= square;
            return ({T})result;""",
    },
    "left_shift": {"iu": "return ({U})b < 8 * sizeof a ? ({T})(({U})a << b) : 0;"},
    "right_shift": {"iu": "return ({U})b < 8 * sizeof a ? a >> b : a < 0 ? -1 : 0;"},
}
