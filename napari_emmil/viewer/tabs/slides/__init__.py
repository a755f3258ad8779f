"""The Slides tab. `model.Worklist` and all that it imports know no Qt."""
