"""From pixels, `.emmil` files and other programs' features to embeddings."""
