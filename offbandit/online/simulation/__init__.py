"""Run algorithms live in a world whose rewards are known, and measure their regret."""
