"""Where a slide's embeddings come from: its pixels, an `.emmil` file, or another program."""
