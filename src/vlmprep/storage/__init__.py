"""The few things that are asked of a disk or a bucket. A local run never imports the bucket's client."""
