"""Says what lazytensor can use on this machine, checks that it works, and manages its cache."""

import argparse
import sys
from collections.abc import Sequence

from codegen.options import BACKENDS
from lazytensor._cli import check, machine


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lazytensor", description=__doc__)
    add = parser.add_subparsers(dest="command", required=True).add_parser
    add("info", help="list the back ends, and how to get those that are missing")
    add("check", help="run small programs and compare their results with NumPy's").add_argument(
        "--backend", choices=BACKENDS, help="default: all that can run, but the simulator"
    )
    add("cache", help="show the cache of compiled code").add_argument(
        "--clear", action="store_true", help="remove its files, and nothing else in the folder"
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 1 if a check or a command failed, and 2 if the arguments are wrong."""
    options = _parser().parse_args(arguments)
    try:
        if options.command == "check":
            return 0 if check.run(options.backend) else 1
        if options.command == "info":
            print(machine.describe())
        else:
            print(machine.clear_cache() if options.clear else machine.describe_cache())
    except (OSError, ValueError) as error:  # an unreadable folder, or a mistyped setting
        print(f"lazytensor: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
