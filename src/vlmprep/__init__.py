"""Convert chat datasets to Energon shards, and check them against the training encoders."""
