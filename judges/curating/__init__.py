"""Judging whole data sets: ``predict`` writes their rows with verdicts, and ``audit`` estimates the machines' share."""
