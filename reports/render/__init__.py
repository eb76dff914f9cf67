"""Documents and rows as HTML, PDF, CSV, JSON or text tables."""
