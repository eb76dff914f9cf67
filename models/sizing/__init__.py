"""Which GPU or machine a job needs."""
