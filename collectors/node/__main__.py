"""The entry point of the single-file build."""

import sys

from gpuledger.collectors.node.cli import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
