"""A short, seeded stretch of the fuzzing run."""

from benchmarks.files_fuzz import fuzz


def test_mutated_logs_are_read_or_refused(tmp_path):
    codes, failures = fuzz(120, 0, tmp_path)
    assert failures == []
    assert min(codes[0], codes[2]) > 10
