"""Datasets: `reading` turns files into rows, and `job` turns rows into Parquet shards of ids."""
