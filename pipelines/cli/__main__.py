"""`python -m gpuledger.pipelines.cli`."""

from gpuledger.pipelines.cli import main

main()
