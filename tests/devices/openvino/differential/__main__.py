"""Compares the `openvino` driver with ONNX Runtime on models drawn from seeds.

python -m tests.devices.openvino.differential [--seeds N] [--first SEED] [SUBJECT...]
"""

import argparse
import sys
from collections import Counter, defaultdict

from tests.devices.openvino.differential.trial import SUBJECTS, WEIGHTS
from tests.devices.openvino.differential.worker import verdicts

FAULTS = ("wrong", "crashed")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", nargs="*", default=SUBJECTS, metavar="SUBJECT")
    parser.add_argument("--seeds", type=int, default=100, help="models for each subject")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--verbose", action="store_true", help="count each subject's verdicts")
    given = parser.parse_args()
    trials = [
        (subject, given.first + offset)
        for subject in given.subjects
        for offset in range(given.seeds * WEIGHTS.get(subject, 1))
    ]
    counts = defaultdict(Counter)
    for (subject, seed), verdict in verdicts(trials, threads=given.threads):
        counts[subject][verdict.status] += 1
        if verdict.status in (*FAULTS, "fell back", "unread"):
            print(f"{subject} {seed} {verdict.status}: {verdict.detail}", flush=True)
    for subject in counts if given.verbose else ():
        print(f"{subject}: {dict(counts[subject])}")
    total = sum(counts.values(), Counter())
    print(f"{total.total()} models:", ", ".join(f"{n} {each}" for each, n in total.most_common()))
    return any(total[status] for status in FAULTS)


if __name__ == "__main__":
    sys.exit(main())
