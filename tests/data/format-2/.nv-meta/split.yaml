split_parts:
  train:
  - train-shard-000000-000.tar
  - train-shard-000001-000.tar
  val:
  - val-shard-000000-000.tar
  test: []
exclude: []
