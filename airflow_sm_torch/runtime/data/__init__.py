"""Brings code, inputs and downloads to a node, and saves its results."""
