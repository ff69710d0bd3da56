"""--where on finished datasets: a condition on the fields of `stats --per-sample`."""

import numpy as np

from vlmprep.core.arrays import Bools
from vlmprep.core.errors import UsageError
from vlmprep.core.expressions import Condition
from vlmprep.core.rejects import BadRow
from vlmprep.dataset.judged import Judged


def where_holds(judged: Judged, source: str, workers: int | None) -> Bools:
    condition, table = Condition("--where", source), judged.per_sample()
    if not (condition.columns and condition.columns.issubset(table.column_names)):
        table = judged.traced(workers)
    names = table.column_names
    condition.check([dict.fromkeys(names)], "a sample")
    used = [name for name in names if name == "key" or name in (condition.columns or names)]
    holds = np.zeros(len(table), np.bool_)
    rows = (row for batch in table.select(used).to_batches(10_000) for row in batch.to_pylist())
    for number, row in enumerate(rows):
        try:
            holds[number] = condition.holds(row)
        except BadRow as fault:
            raise UsageError(f"At the sample {row['key']}, {fault.detail}.") from None
    return holds
