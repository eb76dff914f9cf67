"""The outside world to typed rows, one module per source."""
