"""Train, predict and evaluate: joins the folders below, reports progress and can be stopped."""
