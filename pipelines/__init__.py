"""Earful on Ray Data: `ray job submit -- python -m pipelines.bulk INPUT OUTPUT`."""
