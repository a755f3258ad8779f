"""Maps as pictures, alike in the window, figures and reports."""
