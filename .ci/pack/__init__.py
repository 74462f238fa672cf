"""Packs the built binaries for release. The same inputs give the same bytes."""
