"""Watching many jobs at about the cost of one."""
