"""The pages: a slide's report and a model card."""
