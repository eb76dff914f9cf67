"""The home folder: the raw store and the published warehouse."""
