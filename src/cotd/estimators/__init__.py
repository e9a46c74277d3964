"""The two estimators, their features and heads, and the saved folder."""
