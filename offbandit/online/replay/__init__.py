"""Run algorithms on a log as if they had been live, and rank them."""
