shard_counts:
  train-shard-000000-000.tar: 3
  train-shard-000001-000.tar: 2
  val-shard-000002-000.tar: 1
