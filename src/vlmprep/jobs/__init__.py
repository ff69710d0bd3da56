"""Plans, chunks, receipts and Slurm."""
