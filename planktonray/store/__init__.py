"""The store: Parquet files, the manifest that commits them, and SQL over them."""
