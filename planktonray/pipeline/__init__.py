"""One file for each stage: plan, skip finished work, run, commit."""
