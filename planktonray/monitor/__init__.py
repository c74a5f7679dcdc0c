"""Alerts: tables in, episodes out. Every rule judges a day from that day and earlier ones only."""
