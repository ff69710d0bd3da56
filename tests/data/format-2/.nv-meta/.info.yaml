shard_counts:
  train-shard-000000-000.tar: 1
  train-shard-000001-000.tar: 1
  val-shard-000000-000.tar: 1
