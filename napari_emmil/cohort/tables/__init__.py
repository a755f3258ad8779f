"""From a file to rows, columns and classes. No slide is looked for here."""
