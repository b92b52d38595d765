import pyarrow.dataset


def rows_of(output, filesystem=None):
    """By id, as a user's reader finds them."""
    rows = pyarrow.dataset.dataset(output, filesystem=filesystem).to_table().to_pylist()
    assert len({row["id"] for row in rows}) == len(rows)
    return {row["id"]: row for row in rows}
