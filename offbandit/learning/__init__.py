"""Learning a policy from a log. Start at `learner`, which goes through these steps.

1. `holdout` sets rows aside.
2. `training` makes one fit. `scoring` gives each training row a score for every action, and `rows` holds them.
3. One of `classes` finds the policy with the highest total score.
4. `certificate` bounds its regret within the class, and `valuation` evaluates it on the hold-out.

Costs, a budget and guardrails make a `problem`. `mixtures` finds the prices that fold its constraints into the scores,
and `spending` measures the result.
"""
