// The plan of a call that is made for each item of a row-major stack.

#include <stdbool.h>
#include <string.h>

enum { MAX_ARRAYS = 5, MAX_REGIONS = 7, NARROWEST = 16 };

// One item's operands and results, the part of its result that is wanted, and a workspace.
typedef struct {
    char *arrays[MAX_ARRAYS], *regions[MAX_REGIONS];
    i64 first_row, rows, first_column, columns;
} Item;

typedef struct Stack {
    void (*one)(const struct Stack *, const Item *);
    void *functions[3];
    i64 bytes, kind;  // of an element, as in NumPy
    i64 batch, m, n, k, flags[3];
    i64 stack_pieces, row_pieces, column_pieces;
    i64 is_triangle;  // only the lower half of the result takes work
    i64 count, item_bytes[MAX_ARRAYS];
    i64 piece_bytes, regions[MAX_REGIONS];
} Stack;

