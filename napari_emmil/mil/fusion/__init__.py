"""From a slide's patch probabilities to its answer."""
