"""The algorithms' steps against formulas and brute force. Steps are plain functions, so most need no compiling."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import offbandit as ob
from offbandit.online import sampling
from offbandit.online.algorithm import Round
from offbandit.online.algorithms import exp4, parse_algorithm, partition, ridge, ucb1
from offbandit.online.experts import Advice, action_probabilities, disagreement, expected_values
from offbandit.online.registry import CONTEXT_FREE
from offbandit.online.rewards import BERNOULLI, RewardDistribution, Tent, draw_tent_reward, height
from offbandit.online.runs import Run
from tests.online.helpers import POLICIES, Stepper, line_problem, problem_of

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered")  # the generator wraps around

SEEDS = st.integers(0, 2**32)


def test_ucb1_index_after_one_failure_and_99_pulls_of_another_arm():
    run = Stepper("ucb1", *problem_of(actions=2))
    for arm, reward in [(0, 0.0)] + [(1, 1.0)] * 99:
        run.update(0, arm, 1.0, reward)
    state = run.state
    assert ucb1.index(state, 0, 0, 2 * math.log(state.rounds[0])) == pytest.approx(3.035, abs=5e-4)
    assert run.choose(0) == (0, 1.0)


def test_elimination_takes_turns_then_drops_a_poor_arm_for_good():
    run, played = Stepper("elimination", *problem_of(), horizon=1_000), []
    for _ in range(1_000):
        played.append(arm := run.choose(0)[0])
        run.update(0, arm, 1.0, (0.0, 1.0, 0.95)[arm])
    assert sorted(played[:3]) == sorted(played[3:6]) == [0, 1, 2]
    assert played.count(0) == pytest.approx(4 * math.log(1_000), abs=1.5)  # where 2 √(ln T / n) falls below the gap
    assert abs(played.count(1) - played.count(2)) <= 1


@pytest.mark.parametrize("spec", CONTEXT_FREE)
def test_each_context_has_a_copy_that_sees_only_its_own_rounds(spec):
    problem, batch = problem_of()
    spec = "thompson:prior=0.5" if spec == "thompson" else spec  # its default prior is the mean of all contexts
    group, both = batch.frame["g"].to_numpy(), Stepper(f"{spec}{',' if ':' in spec else ':'}by=g", problem, batch)
    alone = [Stepper(spec, problem, batch) for _ in range(2)]
    for row in range(len(batch)):
        alone[group[row]].rng[:] = both.rng
        arm, probability = both.choose(row)
        assert alone[group[row]].choose(row) == pytest.approx((arm, probability), nan_ok=True)
        for run in (both, alone[group[row]]):
            run.update(row, arm, probability, float(arm == group[row]))


def weights_of(prior, eta, actions):
    return exp4.ExpertWeights(-np.log(prior) / eta, prior, np.zeros(1), eta, np.zeros(actions), sampling.generator(0))


def random_advice(rng, rows, experts, actions):
    distributions = rng.dirichlet(np.ones(actions), (rows, 3))
    entries = rng.integers(-3, actions, (rows, experts)).astype(np.int32)
    table = np.array(
        [[np.eye(actions)[p] if p >= 0 else distributions[r, -1 - p] for p in entries[r]] for r in range(rows)]
    )
    return Advice(entries, distributions), table


@given(SEEDS, st.integers(1, 8), st.integers(1, 5))
def test_exp4_loss_estimates_are_unbiased(seed, experts, actions):
    rng = np.random.default_rng(seed)
    (advice, table), loss = random_advice(rng, 1, experts, actions), rng.random(actions)
    start, now, expected = rng.normal(size=experts), Round(advice, 0, np.ones(actions, bool)), np.zeros(experts)
    for arm in range(actions):
        state = weights_of(np.exp(start), 1e-4, actions)
        exp4.mix(state, now)
        if played := state.mass[arm] / state.mass.sum():
            assert played == pytest.approx(np.exp(start) @ table[0, :, arm] / np.exp(start).sum())
            exp4.update(state, now, arm, played, 1 - loss[arm])
            expected += played * (start - np.log(state.weight)) / state.eta
    assert expected == pytest.approx(table[0] @ loss, abs=1e-8)


@given(SEEDS, st.integers(1, 8), st.integers(1, 5))
def test_advice_is_read_as_its_full_table(seed, experts, actions):
    rng = np.random.default_rng(seed)
    (advice, table), values = random_advice(rng, 4, experts, actions), rng.random((4, actions))
    assert expected_values(advice, values) == pytest.approx(np.einsum("rea,ra->re", table, values))
    action = rng.integers(0, actions, 4)
    assert action_probabilities(advice, action) == pytest.approx(table[np.arange(4), :, action])
    assert disagreement(advice) == pytest.approx(table.max(axis=1).sum(axis=1).max())
    assert 1 - 1e-9 <= disagreement(advice) <= min(experts, actions) + 1e-9


@pytest.mark.parametrize(
    ("policies", "expected"), [(["a=constant:0", "b=constant:0"], 1), (["constant:0", "uniform"], 5 / 3), (None, 3)]
)
def test_exp4_measures_how_far_the_experts_disagree(policies, expected):
    assert parse_algorithm("exp4", problem_of(policies=policies)[0]).disagreement == pytest.approx(expected)


def test_exp4_weights_stay_finite_under_huge_losses():
    problem, batch = problem_of(actions=2)
    run = Run(parse_algorithm("exp4:eta=50", problem), 10**6, sampling.generator(0))
    reward_distribution, rows = (
        RewardDistribution(np.tile([0.01, 0.02], (len(batch), 1)), BERNOULLI),
        np.zeros(10**6, np.int64),
    )
    trajectory = run.play(batch, run.algorithm.representation(batch), reward_distribution, rows, sampling.generator(1))
    assert np.isfinite(run.learner.state.loss).all()
    assert 1e-30 <= run.learner.state.weight.sum() <= 2
    assert (trajectory.probability > 0).all()


def prunings(depth, actions):
    """Each expert as its action at every leaf, with its prior."""
    stops = [((action,) * 2**depth, (0.5 if depth else 1) / actions) for action in range(actions)]
    below = prunings(depth - 1, actions) if depth else []
    return stops + [(left + right, 0.5 * p * q) for (left, p), (right, q) in itertools.product(below, repeat=2)]


@pytest.mark.parametrize(("depth", "actions", "offers"), [(2, 3, False), (3, 2, False), (2, 3, True)])
def test_partition_equals_plain_exp4_over_the_enumerated_class(depth, actions, offers):
    problem, batch = problem_of(actions=actions, offers=offers)
    tree = Stepper(f"exp4:class=partition,depth={depth},eta=0.7", problem, batch)
    plays, prior = map(np.array, zip(*prunings(depth, actions), strict=True))
    assert prior.sum() == pytest.approx(1)
    assert -math.log(prior.min()) == pytest.approx(tree.algorithm.log_size)
    assert set(tree.contexts) == set(range(2**depth))
    flat = weights_of(prior, 0.7, actions)
    rng = np.random.default_rng(0)
    for row in range(40):
        offered, entries = tree.now(row).offered, plays[:, tree.contexts[row]]
        now = Round(
            Advice(np.where(offered[entries], entries, -1)[None], (offered / offered.sum())[None, None]), 0, offered
        )
        exp4.mix(flat, now)
        arm, probability = tree.choose(row)
        assert tree.state.mixed == pytest.approx(flat.mass / flat.mass.sum())
        exp4.update(flat, now, arm, probability, reward := rng.random())
        partition.update(tree.state, tree.now(row), arm, probability, reward)


@given(SEEDS, st.floats(0, 3))
def test_linucb_equals_the_textbook_formula(seed, alpha):
    rng, (problem, batch) = np.random.default_rng(seed), LINEAR
    run = Stepper(f"linucb:alpha={alpha},penalty=2", problem, batch)
    gram, moment = np.tile(2 * np.eye(3), (3, 1, 1)), np.zeros((3, 3))
    for row in rng.integers(0, len(batch), 25):
        x, inverse = run.contexts[row], np.linalg.inv(gram)
        scores = np.einsum("aij,aj,i->a", inverse, moment, x) + alpha * np.sqrt(inverse @ x @ x)
        arm, reward = run.choose(row)[0], rng.random()
        assert scores[arm] == pytest.approx(scores.max())
        run.update(row, arm, 1.0, reward)
        gram[arm] += np.outer(x, x)
        moment[arm] += reward * x


LINEAR = problem_of()


def test_lints_plays_as_if_it_drew_whole_coefficient_vectors():
    run, rng = Stepper("lints:alpha=1", *LINEAR), np.random.default_rng(0)
    for row in range(20):
        ridge.regress(run.state, run.now(row), row % 3, 1.0, rng.random())
    thetas = [rng.multivariate_normal(run.state.theta[arm], run.state.inverse[arm], 100_000) for arm in range(3)]
    shares = np.bincount((np.array(thetas) @ run.contexts[30]).argmax(axis=0)) / 100_000
    counts = np.bincount([run.choose(30)[0] for _ in range(2_000)])
    assert stats.chisquare(counts, 2_000 * shares).pvalue > 1e-3


@pytest.mark.parametrize(
    ("gamma", "offered", "expected"),
    [
        # K = 4 and t = 9, so γ = 5 √36 = 30. The gaps 0.2 and 0.7 give 1/10 and 1/25. Two leaders share the rest.
        (5, [True, True, True, True], [1 / 10, 43 / 100, 1 / 25, 43 / 100]),
        # Without arm 1, K = 3 and γ = √3 √27 = 9. Arm 3 leads, and the gaps give 1/4.8 and 1/9.3.
        (math.sqrt(3), [True, False, True, True], [5 / 24, 0, 10 / 93, 509 / 744]),
        (0, [True, True, True, True], [1 / 4] * 4),
    ],
)
def test_squarecb_plays_by_inverse_gap_weighting(gamma, offered, expected):
    run = Stepper(f"squarecb:gamma={gamma}", *problem_of(actions=4))
    run.state.theta[:, 0], run.state.scale[0], run.offered = [0.7, 0.9, 0.2, 0.9], 9, np.array([offered])
    stated = dict(run.choose(0) for _ in range(400))
    assert [stated.get(arm, 0) for arm in range(4)] == pytest.approx(expected, abs=1e-12)


def test_squarecb_takes_its_gaps_from_a_ridge_regression_on_the_rounds_so_far():
    run, rng = Stepper("squarecb:gamma=2,penalty=0.5", *LINEAR), np.random.default_rng(0)
    x, arms, rewards = run.contexts[:27], np.arange(27) % 3, rng.random(27)
    for row in range(27):
        run.update(row, arms[row], 1 / 3, rewards[row])
    rows = [(x[arms == arm], rewards[arms == arm]) for arm in range(3)]
    estimates = np.array([np.linalg.solve(a.T @ a + np.eye(3) / 2, a.T @ r) for a, r in rows]) @ run.contexts[40]
    expected = 1 / (3 + 18 * (estimates.max() - estimates))  # γ = 2 √(3 · 27)
    expected[estimates.argmax()] += 1 - expected.sum()
    assert dict(run.choose(40) for _ in range(400)) == pytest.approx(dict(enumerate(expected)))


@pytest.mark.parametrize("shape", [1.0, 2.5, 400.0])
def test_gamma_draws_have_the_gamma_distribution(shape):
    rng = sampling.generator(shape)
    assert stats.kstest([sampling.gamma(shape, rng) for _ in range(3_000)], stats.gamma(shape).cdf).pvalue > 1e-3


@pytest.mark.parametrize("spec", ["constant", "table:by=g", "finite"])
def test_greedy_plays_the_argmax_of_learn_on_all_earlier_rounds(spec):
    problem, batch = problem_of(policies=["constant:0", "constant:1", POLICIES[2]])
    rewards = np.random.default_rng(0).random((len(batch), 3))
    run, policy_class = Stepper(f"greedy:class={spec}", problem, batch), problem.policy_class(spec)
    for row in range(25):
        if row >= 8:
            leader = policy_class.fit(batch.take(slice(row)), rewards[:row])
            if set(batch.action[:row][batch.frame["g"].to_numpy()[:row] == batch.frame["g"][row]]) == {0, 1, 2}:
                assert run.choose(row)[0] == leader.choose(batch).action[row]
        for arm in range(3):
            run.update(row, arm, 1.0, rewards[row, arm])


def test_explore_exploit_is_uniform_for_b_rounds_and_then_plays_the_ips_argmax():
    problem, batch = problem_of()
    run = Run(parse_algorithm("explore-exploit:class=table:by=g,explore=90", problem), 200, sampling.generator(0))
    rows, group = np.arange(200) % len(batch), batch.frame["g"].to_numpy()
    trajectory = run.play(
        batch, None, RewardDistribution(np.full((len(batch), 3), 0.5), BERNOULLI), rows, sampling.generator(1)
    )
    assert trajectory.probability == pytest.approx([1 / 3] * 90 + [1] * 110)
    totals = np.zeros((2, 3))
    np.add.at(totals, (group[rows[:90]], trajectory.action[:90]), trajectory.reward[:90])
    assert (totals[group[rows[90:]], trajectory.action[90:]] == totals.max(axis=1)[group[rows[90:]]]).all()


def test_grid_takes_its_spacing_from_the_lipschitz_constant():
    points = parse_algorithm("grid:lipschitz=2", line_problem()[0]).start(100_000, sampling.generator(0)).points
    assert points == pytest.approx(np.arange(1, 33) / 33)  # (ln T / (L² T))^⅓ is 1/32.6


@pytest.mark.parametrize("lipschitz", [0.5, 20])
def test_zooming_keeps_the_line_covered_and_crowds_round_the_peak(lipschitz):
    run, line = Stepper(f"zooming:lipschitz={lipschitz}", *line_problem(), horizon=1_500), np.linspace(0, 1, 2_001)
    state = run.state
    for _ in range(1_500):
        arm, _ = run.choose(0)
        run.update(0, arm, 1.0, max(1 - lipschitz * abs(state.point[arm] - 0.3), 0.0))
        point, radius = state.point[: state.active[0]], state.radius[: state.active[0]]
        assert (lipschitz * np.abs(line[:, None] - point) <= radius + 1e-9).any(axis=1).all()
    assert lipschitz * abs(state.point[state.pulls.argmax()] - 0.3) < 0.15


@pytest.mark.parametrize("point", [0.4, 0.43, 0.48, 0.55, 0.99])
def test_the_reduction_shows_the_algorithm_the_tent_and_costs_the_bandit_no_more(point):
    tent, rng = Tent(peak=0.4, width=0.1, slope=1.0, floor=0.5, reduced=True), sampling.generator(point)
    means, rewards = np.array([draw_tent_reward(tent, point, rng) for _ in range(8_000)]).T
    assert stats.binomtest(int(rewards.sum()), len(rewards), height(tent, point)).pvalue > 1e-3
    assert means == pytest.approx(0.6 if abs(point - 0.4) < 0.1 else 0.5)
    assert means[0] >= height(tent, point) - 1e-12


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("ucb2", "There is no algorithm 'ucb2'"),
        ("ucb1:alpha=2", "no setting 'alpha'"),
        ("epsilon-greedy:epsilon=2", "from 0 to 1"),
        ("ucb1:by=reward", "not known until the action"),
        ("ucb1:by=nowhere", "no column 'nowhere'"),
        ("grid", "grid needs an action that is a real number"),
        ("zooming", "zooming needs an action that is a real number"),
        ("exp4:class=tree", "exp4:class=partition"),
        ("exp4:class=table:by=u", "listed one by one"),
        ("greedy:class=finite", "`policies`"),
    ],
)
def test_bad_specs_are_refused_by_name(spec, message):
    with pytest.raises(ob.InputError, match=message):
        parse_algorithm(spec, LINEAR[0])


def test_an_algorithm_that_needs_features_lists_the_candidates():
    with pytest.raises(ob.InputError, match=r"linucb needs the context.*Candidates: g, u, v"):
        parse_algorithm("linucb", problem_of(features=[])[0])
