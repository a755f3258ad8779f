"""From slide files to pixels at a physical scale."""
