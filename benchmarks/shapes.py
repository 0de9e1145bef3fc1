"""The workload in other shapes and formats. Each source is a function from a number of rows to a path."""

import gzip
import json

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from harness import cached, workload_file


def variant(name, change=lambda log: log, write=pl.DataFrame.write_parquet, **shape):
    """The workload, changed and saved in another way."""
    return lambda rows: cached(
        f"{rows}-{name}", lambda path: write(change(pl.read_parquet(workload_file(rows, **shape))), path)
    )


def shaped(**shape):
    return lambda rows: workload_file(rows, **shape)


def with_roles(log):
    place, rng = pl.int_range(len(log)), np.random.default_rng(0)
    chances = {f"{prefix}{k}": pl.lit(0.1) for prefix in ("pi", "mu") for k in range(10)}
    extras = {"id": place, "user": rng.integers(0, len(log) // 10, len(log)), "time": rng.permutation(len(log))}
    extras |= {"segment": (place % 20).cast(pl.String), "weight": 1 + place % 3, "price": rng.random(len(log))}
    extras |= {"revenue": pl.col("reward") * rng.lognormal(size=len(log)), "latency": rng.gamma(4, 25, len(log))}
    return log.with_columns(**chances, **extras, offers=pl.lit(list(range(10))), density=1.0)


def worded(log):
    return log.with_columns(pl.format("item number {}", name).alias(name) for name in ("action", "proposed"))


def categorised(log):
    return log.with_columns((pl.col("^x\\d$") * 10).cast(int).cast(pl.String))


def write_small_files(log, path):
    path.mkdir()
    for number, part in enumerate(log.iter_slices(1000)):
        part.write_parquet(path / f"{number:05}.parquet")


def write_gzip(log, path):
    with gzip.open(path, "wb", compresslevel=1) as stream:
        stream.write(log.write_csv().encode())


def write_vw(log, path):
    words = [pl.format("x{}:{}", pl.lit(j), f"x{j}") for j in range(10)]
    label = pl.format("{}:{}:{} |", pl.col("action") + 1, -pl.col("reward"), "propensity")
    log.select(pl.concat_str(label, *words, separator=" ")).write_csv(path, include_header=False)


def write_adf(log, path):
    label = pl.format("0:{}:{} ", -pl.col("reward"), "propensity")
    lines = [pl.when(pl.col("action") == k).then(label).otherwise(pl.lit("")) + f"| item{k}" for k in range(10)]
    event = pl.concat_str(pl.format("shared | x0:{} x1:{}", "x0", "x1"), *lines, pl.lit(""), separator="\n")
    log.select(event).write_csv(path, include_header=False, quote_style="never")


def write_dsjson(log, path):
    offered = json.dumps([{"_tag": f"item{k}"} for k in range(10)])
    start = pl.struct(_label_cost=-pl.col("reward"), _label_probability="propensity", _labelIndex="action")
    context = pl.struct(pl.col("^x\\d$")).struct.json_encode()
    line = start.struct.json_encode().str.head(-1) + ',"c":{"user":' + context + f',"_multi":{offered}}}}}'
    log.select(line).write_csv(path, include_header=False, quote_style="never")


def write_one_group(log, path):
    pq.write_table(log.to_arrow(), path, row_group_size=len(log))


LAYOUTS = {
    "string actions": variant("words.parquet", worded),
    "1,000 actions": shaped(actions=1000),
    "small files": variant("files", write=write_small_files),
    "one row group": variant("group.parquet", write=write_one_group),
}
WIDE = {"200 features": shaped(features=200), "categories": variant("categories.parquet", categorised)}
_WRITERS = {"csv": pl.DataFrame.write_csv, "csv.gz": write_gzip, "jsonl": pl.DataFrame.write_ndjson}
_WRITERS |= {"arrow": pl.DataFrame.write_ipc, "vw": write_vw, "adf": write_adf, "dsjson": write_dsjson}
FORMATS = {suffix: variant(f"log.{suffix}", write=write) for suffix, write in _WRITERS.items()}
