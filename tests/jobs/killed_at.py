"""Run vlmprep, and kill it just before or after its nth rename. Usage: killed_at.py POINT ARGUMENT..."""

import itertools
import os
import signal
import sys

from vlmprep.cli.app import main

point, points, rename = int(sys.argv.pop(1)), itertools.count(), os.replace


def pass_a_point():
    if next(points) == point:
        os.kill(os.getpid(), signal.SIGKILL)


def replace(source, destination):
    pass_a_point()
    rename(source, destination)
    pass_a_point()


os.replace = replace
try:
    main()
finally:
    print(next(points))
