"""A bulk job's output: a folder of Parquet files, a record of its settings, and a lock."""
