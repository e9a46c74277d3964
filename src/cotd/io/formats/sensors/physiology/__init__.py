"""Exports of heart rate monitors and physiological wristbands."""
