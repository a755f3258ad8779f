"""One study's set-up, and what people entered about its slides."""
