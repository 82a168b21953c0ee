"""Run command lines with little memory and time, and print each one's exit status."""

import resource
import sys

from widemargin.cli import main

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    resource.setrlimit(resource.RLIMIT_CPU, (200, 200))
    for line in sys.argv[1:]:
        try:
            main(line.split())
        except SystemExit as ending:
            print(ending.code)
