"""Looking at a cohort: one page, as an offline report or from a local server."""
