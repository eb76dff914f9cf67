"""Measures whole commands beside their baselines, as ratios of CPU time with peak memory.

A case is a function in the `CASES` of a module speed_*.py. It takes a Bench, and yields results.
"""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

from harness import Bench


def main() -> None:
    cases = {
        case.__name__: case
        for path in sorted(Path(__file__).parent.glob("speed_*.py"))
        for case in import_module(path.stem).CASES
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(cases)}. Default: all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes")
    parser.add_argument("--inputs", type=Path, help="keeps the generated inputs for the next run")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(cases):
        parser.error(f"no case is called {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as inputs:
        for name in options.cases or cases:
            print(f"== {name}", flush=True)
            with tempfile.TemporaryDirectory() as scratch:
                bench = Bench(options.inputs or Path(inputs), Path(scratch), options.scale)
                for result in cases[name](bench):
                    print(result, flush=True)


if __name__ == "__main__":
    main()
