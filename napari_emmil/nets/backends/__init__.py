"""Faster ways to run a frozen network on a CPU."""
