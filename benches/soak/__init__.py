"""The soak: tidegate keeps its limits under floods and faults, and leaves nothing behind."""
