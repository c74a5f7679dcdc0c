"""The stages: plan, skip finished work, run, commit."""
