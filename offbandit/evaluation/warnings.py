"""The warnings of an evaluation: one for each kind of trouble, naming the policies that have it."""

from collections.abc import Callable, Iterator

from offbandit.errors import listing, rounded_percent
from offbandit.evaluation.compare import DECIDED, Comparison
from offbandit.evaluation.power import if_unseen_pays_alike
from offbandit.evaluation.tail import MIN_CARRIERS
from offbandit.findings import Notice
from offbandit.logs.log import Log
from offbandit.policies.base import Policy
from offbandit.policies.logging import LoggingPolicy
from offbandit.stats.intervals import pooled

_MAX_EXPLAINED = 3
_CLICK_MODELS = {
    "independent": "a slot's reward depends on no other slot",
    "position": "a slot's reward is its item's appeal times the slot's chance of being seen",
    "cascade": "a slot's reward depends on no slot below it",
    "additive": "a page's reward is a sum of what each slot adds",
}


def warnings_of(log: Log, comparisons: list[Comparison], policies: dict[str, Policy]) -> list[Notice]:
    """All the warnings about these comparisons, each once."""
    whole = [comparison for comparison in comparisons if comparison.segment is None]
    on_reward = [comparison for comparison in whole if comparison.scale.outcome == log.reward]
    named = [comparison for comparison in on_reward if comparison.name in policies]
    notices = [
        *_support(log, on_reward),
        *_unseen(log, named[:20]),
        *_clipping(named),
        *_general(log, comparisons, on_reward),
    ]
    decided = {c.name for c in comparisons if c.verdict in DECIDED or c.likely in DECIDED}
    if fitted := [name for name, policy in policies.items() if policy.may_be_fitted and name in decided]:
        message = f"The verdict on {listing(fitted, 4)} holds only if the policy was not trained on these rows."
        notices.append(Notice("assumes_unseen_rows", message))
    return list(dict.fromkeys(notices))


def _general(log: Log, comparisons: list[Comparison], on_reward: list[Comparison]) -> Iterator[Notice]:
    def names(among: list[Comparison], has: Callable[[Comparison], bool]) -> str:
        return listing(dict.fromkeys(comparison.name for comparison in among if has(comparison)), 4)

    if found := names(comparisons, lambda c: c.trusted and c.policy.weights.contradicted):
        yield Notice(
            "weights_too_heavy",
            f"No verdict on {found}: it agrees with the logged action more often than the propensities allow. "
            "It may have been computed from the action or the reward, or fitted on these rows; or the log is too "
            "short to show every action, which `actions` can list.",
        )
    if few := [c for c in comparisons if c.has_too_few_rewards]:
        metrics = listing(dict.fromkeys(repr(c.scale.outcome.name) for c in few))
        where = "" if any(c.segment is None for c in few) else " in some segments"
        cause = (
            f"too few of the {'units and rows' if log.unit else 'rows'} that count carry the variation in {metrics}"
            if log.unit or few[0].intervals.method is pooled
            else f"fewer than {MIN_CARRIERS} of the rows that count carry the variation in {metrics}"
        )
        remedy = (
            ". Collect more."
            if few[0].intervals.method is pooled
            else ", so a much larger value may be yet to come. Collect more, or declare `reward_range`."
        )
        firm = " firm" if any(c.likely for c in few) else ""
        yield Notice("few_rewards", f"No{firm} verdict on {names(few, lambda _: True)}{where}: {cause}{remedy}")
    if found := names(on_reward, lambda c: c.is_weak):
        yield Notice("weak", f"The estimate is weak for {found}: few rows carry it. Go by the interval.")
    if found := listing(dict.fromkeys(c.policy.name for c in on_reward if not c.policy.estimator.has_interval)):
        message = f"{found} has the reward model's bias, which cannot be measured: no interval, no verdict."
        yield Notice("model_bias", message)
    if model := log.roles.click_model:
        yield Notice("click_model", f"The results hold under the {model} click model: {_CLICK_MODELS[model]}.")
    for name, estimator in {c.policy.name: c.policy.estimator for c in on_reward}.items():
        if estimator.clusters is not None:
            features = listing(map(repr, estimator.clusters or log.action_features), 4)
            assumed = (
                f"the reward model is right about the differences between actions that are equal in {features}"
                if estimator.uses_model
                else f"an action matters only through {features}"
            )
            yield Notice("assumes_clusters", f"The results of {name} hold only if {assumed}.")
    if (method := comparisons[0].intervals.method).finite_sample:
        if any(not c.scale.outcome.bounded for c in comparisons):
            message = f"{method.name} needs the reward's range, and takes the one seen. Declare `reward_range`."
            yield Notice("assumed_range", message)
        elif log.costs and log.costs.columns:
            message = (
                f"{method.name} needs the range of {listing(map(repr, log.costs.columns))}, and takes the one seen."
            )
            yield Notice("assumed_range", message)
        if method.name != "anytime" and (found := names(on_reward, lambda c: not c.policy.weights.known)):
            yield Notice(
                "unknown_weights",
                f"{method.name} needs the largest possible weight, so it spans all that {found} could pay. "
                "Declare `min_propensity` or `max_weight`, or use the default interval.",
            )


def _support(log: Log, comparisons: list[Comparison]) -> Iterator[Notice]:
    lacking = {c.name: c.policy for c in comparisons if c.policy.weights.unsupported}
    if lacking:
        shares = listing(
            (f"{rounded_percent(policy.weights.unsupported)} of {name}" for name, policy in lacking.items()), 4
        )
        unseen_actions = {label for policy in lacking.values() for label in policy.statistics.unseen_actions}
        logged = zip(log.actions.labels, LoggingPolicy.of(log).logged[0], strict=True)
        unseen_actions |= {label for label, is_logged in logged if not is_logged}
        never = f" Never logged: {listing(map(repr, sorted(unseen_actions, key=str)), 5)}." if unseen_actions else ""
        yield Notice(
            "unsupported",
            f"The log cannot support {shares}: the logger did not try those actions there.{never} "
            "The intervals span all that part could pay.",
        )
    declared = log.roles.max_weight or log.roles.min_propensity
    broken = [c.name for c in comparisons if not c.policy.weights.known and c.name not in lacking]
    if declared and broken:
        yield Notice(
            "declared_bound_ignored",
            f"The log contradicts the declared bound on the weights of {listing(dict.fromkeys(broken), 4)}, "
            "so it was not used.",
        )


def _unseen(log: Log, comparisons: list[Comparison]) -> Iterator[Notice]:
    explained = [(c, ends) for c in {c.name: c for c in comparisons}.values() if (ends := if_unseen_pays_alike(c))]
    for comparison, (low, high) in explained[:_MAX_EXPLAINED]:
        weights = comparison.policy.weights
        facts = [] if log.roles.max_rate else ["`max_rate`"]
        facts += ["`min_propensity`", "`logging`"] * (
            log.design.states_propensities and not weights.known and not weights.unsupported
        )
        remedy = f" To narrow it, declare {' or '.join(facts)}." if facts else ""
        yield Notice(
            "unseen",
            f"The interval of {comparison.name} is wide because {rounded_percent(1 - weights.mean)} of it is unseen "
            "in this log, and might pay anything. If that part pays like the rest, the value is "
            f"{low:.3g} to {high:.3g}.{remedy}",
        )


def _clipping(comparisons: list[Comparison]) -> Iterator[Notice]:
    for comparison in comparisons:
        policy = comparison.policy
        if policy.tuned.reweighted:
            rows = policy.statistics.rows
            done = "clipped" if not policy.estimator.uses_model else "given less weight"
            yield Notice(
                "clipped",
                f"{comparison.name}, {policy.name}: {policy.tuned.reweighted * rows:,.0f} of {rows:,.0f} rows "
                f"{done} at λ = {policy.tuned.estimator.lambda_ or 0:g}. "
                "The interval is the unbiased estimator's, so it allows for the bias.",
            )
