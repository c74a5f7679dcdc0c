"""Audits: a random sample for an expert, and the abundances that its verdicts give."""
