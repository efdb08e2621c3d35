"""How well calibrated speeds predict models that the fit never saw.

    python -m benchmarks.calibration local [CORPUS]
    python -m benchmarks.calibration chips CASES/chips

`local` calibrates this machine on generated models, and then times the corpus on its host. It
needs an idle machine. `chips` fits each table of timings there, and checks that the built-in system
of that name holds the same terms.
"""

from __future__ import annotations

import argparse
import math
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.corpus import CORPUS, HELD_OUT, fetch_model
from benchmarks.tuning import medians_ms
from hetplan import calibrate, compile_model, load_model, load_system, plan_model


def local(corpus: Path) -> None:
    stated, jobs, cases = load_system("local"), {}, {}
    for name in CORPUS | HELD_OUT:
        path, inputs = fetch_model(name, corpus)
        model, shapes = load_model(path), {key: value.shape for key, value in inputs.items()}
        cases[name] = partial(plan_model, model, shapes=shapes, strategy="host")
        jobs[name] = partial(
            compile_model(model, stated, shapes=shapes, strategy="host").run, inputs
        )
    # The machine's speed drifts, so the models are timed on both sides of the calibration.
    before, start = medians_ms(jobs, 8), time.perf_counter()
    calibrated = calibrate(None).system
    print(f"Calibrated in {time.perf_counter() - start:.0f} s.\n")
    measured = {name: (ms + before[name]) / 2 for name, ms in medians_ms(jobs, 8).items()}
    estimates = {
        n: [plan(s).cost / 1000 for s in (stated, calibrated)] for n, plan in cases.items()
    }
    print("| model | measured, ms | stated ÷ measured | calibrated ÷ measured |")
    print("|---|---|---|---|")
    for title, names in (("the corpus", CORPUS), ("models held out", HELD_OUT)):
        ratios = []
        for name in names:
            ratios.append([estimate / measured[name] for estimate in estimates[name]])
            print(f"| {name} | {measured[name]:.2f} | {ratios[-1][0]:.2f} | {ratios[-1][1]:.2f} |")
        errors = [statistics.median(abs(r - 1) for r in own) for own in zip(*ratios, strict=True)]
        print(f"| median error on {title} | | {errors[0]:.0%} | {errors[1]:.0%} |")


def chips(folder: Path) -> None:
    print("| chip | precision | rows | median error | nine in ten within | as built in |")
    print("|---|---|---|---|---|---|")
    for table in sorted(folder.glob("*.timings.csv")):
        chip = table.name.removesuffix(".timings.csv")
        built_in = load_system(chip).performance("npu").speed
        for fit in calibrate(table, chip, "npu").devices[0].classes:
            speed = built_in[fit.performance_class]
            same = all(
                math.isclose(getattr(speed, t), v, rel_tol=0.01) for t, v in fit.terms.items()
            )
            print(
                f"| {chip} | {fit.precision} | {len(fit.errors)} | {fit.error:.1%} | "
                f"{fit.error_of_nine_in_ten:.0%} | {'yes' if same else 'no'} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(tempfile.gettempdir()) / "hetplan-corpus"
    parser.add_argument("what", choices=["local", "chips"])
    parser.add_argument("folder", nargs="?", type=Path, default=default)
    arguments = parser.parse_args()
    (local if arguments.what == "local" else chips)(arguments.folder)


if __name__ == "__main__":
    main()
