"""Questions put to a fitted model: where known changes land, who is alike, and what if."""
