"""Exports of glucose monitors."""
