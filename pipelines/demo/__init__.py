"""A simulated company, its native exports and its true costs."""
