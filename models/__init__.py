"""The meaning: table contracts, settings, the GPU catalogue and the SQL of the ledger."""
