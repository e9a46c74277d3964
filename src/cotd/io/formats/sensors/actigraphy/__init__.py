"""Exports of actigraphs."""
