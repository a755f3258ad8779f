"""Files that are written atomically, locked folders, and the cache."""
