"""The calibration study of `examples/calibration_study.py`, at length and in one process."""

import argparse

from examples.calibration_study import ranks, report

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    report(ranks(parser.parse_args().runs))
