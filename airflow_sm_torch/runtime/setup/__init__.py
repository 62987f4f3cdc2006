"""Prepares a node before its ranks start: hosts, hardware, requirements, variables and the command."""
