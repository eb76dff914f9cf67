"""Files and pulled rows into the raw store."""
