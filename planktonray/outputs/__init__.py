"""Query results, the report and exports."""
