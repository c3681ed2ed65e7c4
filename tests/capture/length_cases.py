"""Plain functions with lengths that are known only at run time. Each is its own oracle."""

import copy

import numpy as np

from tests.capture.cases import Case, collector, noise

CASES: dict[str, Case] = {}
case = collector(CASES)


def positive_definite(n):
    return noise(n, n) @ noise(n, n).T + n * np.eye(n)


def labels(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 7, shape)


def rows_of(n, most=9):
    starts = np.concatenate([[0], np.cumsum(np.random.default_rng(0).integers(0, most, n))])
    return starts, labels(starts[-1]), noise(starts[-1]), noise(7)


# Slices


@case(lambda: (positive_definite(70),))
def cholesky(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - np.dot(a[i, :i], a[i, :i]))


@case(lambda: (positive_definite(20),))
def elimination(a):
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


@case(lambda: (noise(20, 12),))
def reflections(a):
    for k in range(a.shape[1]):
        v = a[k:, k].copy()
        v[0] += np.copysign(np.linalg.norm(v), v[0])
        v /= np.linalg.norm(v)
        a[k:, k:] -= 2 * v[:, None] * (v @ a[k:, k:])


@case(lambda: (noise(30) / 9,))
def slice_updated_from_its_own_reverse(y):
    for k in range(1, len(y)):
        y[:k] += y[k] * np.flip(y[:k])


@case(lambda: (noise(30),))
def overlapping_slices_are_read_first(x):
    for k in range(2, len(x)):
        x[1:k] = x[: k - 1] + 0.5 * x[1:k]


@case(lambda: rows_of(40))
def compressed_rows(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for row in range(len(y)):
        own = slice(starts[row], starts[row + 1])
        y[row] = values[own] @ x[columns[own]]
    return y


@case(lambda: rows_of(40))
def compressed_columns(starts, rows, values, x):
    for column in range(len(starts) - 1):
        np.add.at(x, rows[starts[column] : starts[column + 1]], column)
        for k in rows[starts[column] : starts[column + 1]]:
            x[k] -= values[column]


@case(lambda: (noise(11), np.random.default_rng(0).integers(-14, 14, (150, 2))))
def bounds_wrap_and_clip(x, bounds):
    out = np.zeros((len(bounds), 6))
    for k in range(len(bounds)):
        a, b = bounds[k]
        out[k, 0], out[k, 1] = x[a:b].sum(), len(x[a:b:-1])
        out[k, 2], out[k, 3] = (x[a:b:3] ** 2).sum(), np.cumsum(x[a:b:-2]).sum()
        out[k, 4], out[k, 5] = x[a:][1:-1].sum(), x[:b][::-1][a:].prod()
        x[b:a:2] *= -0.9
    return out


@case(lambda: (noise(9, 12),))
def clipped_windows(image):
    out = np.empty((3, *image.shape))
    for i in range(image.shape[0]):
        for j in range(image.shape[1]):
            window = image[max(i - 2, 0) : i + 2, max(j - 1, 0) : j + 3]
            out[:, i, j] = window.var(), window.max(axis=0).mean(), window[window > -9].size
    return out


@case(lambda: (noise(103),))
def last_batch_is_short(x):
    total = 0.0
    for start in range(0, len(x), 10):
        total += x[start : start + 10].mean()
    return total


@case(lambda: (noise(25),))
def selection_sort(x):
    for i in range(len(x)):
        k = i + np.argmin(x[i:])
        x[i], x[k] = x[k], x[i]


@case(lambda: (noise(20, 20),))
def views_of_views_are_written_through(a):
    for i in range(len(a)):
        row = a[i][: i + 1]
        row *= 2
        row[-1] = len(row)
        a[i][0] += 1
    return a[: np.argmax(a[:, 0])]


@case(lambda: (noise(20) + 1j * noise(20, seed=1),))
def complex_slices(z):
    for k in range(1, len(z)):
        z[k] = np.vdot(z[:k], z[-k:]) / 99 + z[:k].real.max()


@case(lambda: (noise(20), labels(9)))
def arrays_of_run_time_size(x, sizes):
    total = 0.0
    for n in sizes:
        weights = np.zeros(n + 1)
        weights[1:] = np.arange(n)
        total += weights @ x[: n + 1]
    return total


@case(lambda: (noise(20), np.array([5, 4])))
def lengths_that_differ(x, ends):
    return x[: ends[0]] + x[: ends[1]]


@case(lambda: (noise(20), np.array([5, 5])))
def index_beyond_a_length(x, ends):
    return x[: ends[0]][ends[1]]


# Selections


@case(lambda: (noise(30), noise(30, seed=1)))
def selections_with_positions(x, y):
    chosen = x[x > 0]
    y[y > np.sort(y)[-len(chosen) - 1]] = chosen
    return chosen[0], chosen[::-1].cumsum(), np.sort(chosen), np.median(chosen), np.diff(chosen)


@case(lambda: (noise(6, 7),))
def positions_of_a_matrix(a):
    i, j = np.nonzero(a > 0.5)
    a[i, j] = i - j
    a[np.where(a < -1)] -= 1
    return np.argwhere(a < 0), np.flatnonzero(a > 1), a[a[:, 0] > 0].T, a[:, a[0] > 0][:, ::-1]


@case(lambda: (np.linspace(-2, 0.5, 60) + 0.3j,))
def shrinking_set(c):
    z, index, escape = np.zeros_like(c), np.arange(len(c)), np.zeros(len(c), int)
    for step in range(100):
        if not len(z):
            break
        z = z * z + c
        out = abs(z) > 2
        escape[index[out]] = step
        z, c, index = z[~out], c[~out], index[~out]
    return escape, index


@case(lambda: (labels(5, 6), np.array([1.0, np.nan, 1.0, np.nan, -0.5])))
def distinct_values(k, x):
    return np.unique(k, True, True, True), np.unique(x), np.unique(k[k > 2], return_counts=True)


@case(lambda: (labels(9), labels(6, seed=3) + 2))
def set_operations(a, b):
    others = np.union1d(a, b), np.setdiff1d(a, b), np.setxor1d(a, b), np.isin(a, b[b > 99])
    return np.intersect1d(a, b), others, np.setdiff1d(a[a > 1], b[b < 5])


@case(lambda: (noise(9), labels(9)))
def repeats_and_joins(x, counts):
    joined = np.concatenate([x[x > 0], x[:2], x[x < 0]])
    return np.repeat(x, counts), np.repeat(x, 40 * counts), joined, np.append(x[x > 0], 1)


@case(lambda: (noise(9),))
def empty_selections(x):
    none = x[x > 99]
    return none, none.sum(), np.unique(none), len(none), np.sort(none), none[::-1]


@case(lambda: (noise(12),))
def loop_over_a_selection(x):
    total = 0.0
    for k, value in enumerate(x[x > 0]):
        total = total / 2 + k * value
    return total, max(x[x < 0]), sum(x[x > 0])


# Lists


@case(lambda: (noise(4),))
def history_decides_when_to_stop(x):
    costs, steps = [np.inf], []
    for k in range(1000):
        x = 0.8 * x
        costs.append(x @ x)
        if k % 3 == 0:
            steps.append((k, x.copy()))
        if len(costs) > 5 and costs[-2] - costs[-1] < 1e-6:
            break
    return costs, steps, np.mean(costs[-4:]), np.array(costs)


class Recorder:
    def __init__(self):
        self.errors = [1.0]


@case(lambda: (noise(4), Recorder()))
def list_from_outside_grows(x, recorder):
    while abs(x).max() > 1e-3:
        x /= 2
        recorder.errors.append(float(x[0]))


@case(lambda: (noise(4),))
def trajectory_of_new_arrays(x):
    path = []
    for _ in range(100):
        x = np.sin(x)
        path.append(x)
    return np.array(path), path[3]


@case(lambda: (noise(4),), may_refuse=True)
def list_sees_later_writes_to_its_arrays(x):
    path = []
    for _ in range(100):
        x[0] += 1
        x = x + 1
        path.append(x)
    return path


@case(lambda: (noise(4),), may_refuse=True)
def list_holds_one_array_many_times(x):
    path = []
    for _ in range(100):
        x += 1
        path.append(x)
    return path


@case(lambda: (np.array([40_000]),))
def list_outgrows_its_room(n):
    odd = []
    for k in range(n[0]):
        odd.append(2 * k + 1)
    return len(odd), sum(odd), odd[-1]


@case(lambda: (np.eye(9, k=1) + np.eye(9, k=-3),))
def breadth_first_over_the_list_that_it_extends(edges):
    order, seen = [0], np.arange(len(edges)) == 0
    for number, u in enumerate(order):  # noqa: B007
        for v in np.nonzero(edges[u])[0]:
            if not seen[v]:
                seen[v] = True
                order.append(int(v))
    return order, number


@case(lambda: (noise(3), 2.0))
def steps_are_kept_if_they_are_accepted(y, end):
    t, h, times, states = 0.0, 0.1, [0.0], [y]
    while t < end:
        euler = y - h * y
        heun = y - h * (y + euler) / 2
        if (error := abs(euler - heun).max()) < 1e-2:
            t, y = t + h, heun
            times.append(t)
            states.append(y)
        h *= 0.5 if error > 1e-2 else 1.2
    return np.array(times), np.array(states)


# What a copy, a wider type or an internal class would betray


def trap(function, may_refuse=True):
    def arguments():
        return np.array([3, -1, np.nan, -5, 2, 7]), np.arange(36.0).reshape(6, 6), np.array([3])

    return case(arguments, may_refuse)(function)


def whole_trap(function):
    return trap(function, may_refuse=False)


@whole_trap
def write_to_a_selection_in_a_branch_not_taken(x, a, n):
    y = x[x > 0]
    if n[0] > 5:
        y += 1
        a[0, 0] = y[0]
    return y


@trap
def write_to_a_selection_that_a_branch_has_replaced(x, a, n):
    y = z = x[x > 0]
    if n[0] > 1:
        y = y * 2
    y += 1
    return y, z


@trap
def write_to_the_last_array_appended(x, a, n):
    items = []
    for _ in range(n[0]):
        x = x * 2
        items.append(x)
    x[0] = 100
    return items[-1]


@trap
def write_to_an_item(x, a, n):
    items = []
    for k in range(n[0]):
        items.append(x * k)
    first = items[0]
    first += 1
    return items[0]


@trap
def write_to_an_argument_in_a_list(x, a, n):
    items = [x]
    for k in range(n[0]):
        items.append(x * k)
    x[0] = 100
    return items[0]


@trap
def write_before_a_conditional_append(x, a, n):
    items = []
    for k in range(n[0]):
        x += 1
        if k != 1:
            items.append(x)
    return np.array(items)


@trap
def identity_of_items(x, a, n):
    items = [x]
    for k in range(n[0]):
        items.append(x * k)
    return items[0] is x, items[1] is items[1]


@trap
def identity_of_slices(x, a, n):
    y = z = x[: n[0]]
    u = v = x[:2]
    for _ in range(n[0] - 3):
        y, u = y * 2, u * 2
    return y is z, u is v


@trap
def raveled_block_is_a_copy(x, a, n):
    y = a[: n[0], :2].ravel()
    a[:] = 9
    return y.sum()


@trap
def raveled_column_is_a_copy(x, a, n):
    y = a[: n[0], 0].ravel()
    y += 1


@trap
def raveled_copy_is_returned(x, a, n):
    y = a[:, :2].ravel()
    a[:] = 9
    return y


@whole_trap
def options_given_by_position(x, a, n):
    np.nan_to_num(x[: n[0]], False)
    return np.isin(x, x[: n[0] - 3], False, True)


@trap
def items_keep_their_types(x, a, n):
    floats, mixed = [0.1], []
    for k in range(n[0]):
        floats.append(x[k].astype(np.float32))
        mixed.append(k)
        mixed.append(k / 2)
    return np.array(floats), mixed


@whole_trap
def sums_have_the_type_of_their_additions(x, a, n):
    items = []
    for _ in range(n[0]):
        items.append(np.uint8(100))
    return sum(items, 0.0), sum(np.array(items), 0.0), sum(items[:2])


@trap
def sum_of_large_integers(x, a, n):
    items = []
    for k in range(2 * n[0]):
        items.append(2**61 + k)
    return sum(items)


@trap
def attributes_are_an_arrays(x, a, n):
    y = x[x > 0]
    return x.__class__.__name__, y.__class__.__name__, hasattr(y, "reshape")


@trap
def attributes_are_a_lists(x, a, n):
    items = []
    for k in range(n[0]):
        items.append(k)
    return hasattr(items, "pop"), np.iterable(items)


@trap
def a_sum_does_not_broadcast_into_its_output(x, a, n):
    np.sum(a[: n[0], :1], axis=0, out=x)


@trap
def a_fill_must_fit_the_length(x, a, n):
    return np.full_like(x[: n[0]], x)


@trap
def a_difference_has_no_negative_order(x, a, n):
    return np.diff(x[: n[0]], -1)


@case(lambda: (noise(5, 6), noise(6) > 0, np.array([[4], [-2]])))
def a_mask_beside_a_column_of_indices(a, mask, rows):
    a[rows, mask] += 1
    return a[rows, mask], a[rows[0], mask]


# What must not be unrolled, or taken at its capacity


@case(lambda: (noise(20, 17), 3))
def a_window_whose_radius_is_rounded(image, width):
    h, out = int(width / 2), copy.deepcopy(image)
    for i in range(h, image.shape[0] - h):
        for j in range(h, image.shape[1] - h):
            out[i, j] = np.sort(image[i - h : i + h + 1, j - h : j + h + 1].ravel())[4]
    return out


@case(lambda: (noise(4), noise(3000, 4)))
def a_repeated_item_beside_an_array(x, rows):
    for row, gain in zip(rows, [np.full(4, 0.5)] * len(rows), strict=True):
        x = x * gain + row
    return x


@case(lambda: (noise(4), noise(40, 4)))
def a_repeated_item_that_the_loop_replaces(x, rows):
    gains = [0.5] * len(rows)
    for row, gain in zip(rows, gains, strict=True):
        x = x * gain + row
        gains[7] = 0.25
    return x
