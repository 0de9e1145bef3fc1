"""The online algorithms by name, and how a spec such as `ucb1:by=device` becomes one."""

from typing import Any

from offbandit.errors import InputError
from offbandit.online.algorithm import Algorithm
from offbandit.online.algorithms.custom import UserAlgorithm
from offbandit.online.algorithms.model_greedy import ModelGreedy
from offbandit.online.algorithms.partition import PartitionExp4
from offbandit.online.algorithms.refitting import RawColumns
from offbandit.online.feedback import FORGETTING, Forgetting
from offbandit.online.problem import BanditProblem
from offbandit.online.registry import BUILT_IN, load_classes
from offbandit.online.sweeps import name_of, named_specs
from offbandit.specs import parse_spec

MAX_WINDOW_CELLS = 1 << 26  # a window keeps the algorithm's sums once for each of its blocks

ALGORITHMS: dict[str, Any] = load_classes(BUILT_IN)  # each is a subclass of Algorithm
_SETTINGS = {name: kind.settings | FORGETTING for name, kind in ALGORITHMS.items()}
_WITH_MODEL = {"epsilon-greedy": ModelGreedy.settings | FORGETTING}


def parse_algorithms(specs: Any, problem: BanditProblem) -> dict[str, Algorithm]:
    """Algorithms by name, from one spec or class, a list of them, or a dict from names to them."""
    return {name: parse_algorithm(spec, problem) for name, spec in named_specs(specs).items()}


def parse_algorithm(spec: Any, problem: BanditProblem) -> Algorithm:
    """The algorithm for a built-in spec, for `python:MODULE:CLASS`, for the user's class, or for their model."""
    algorithm: Algorithm
    if isinstance(spec, str):
        algorithm = UserAlgorithm.named(problem, spec) if spec.startswith("python:") else _built_in(spec, problem)
    elif hasattr(spec, "fit") and not hasattr(spec, "choose"):
        algorithm = ModelGreedy(problem, spec)
    else:
        algorithm = UserAlgorithm(problem, spec, name_of(spec))
    algorithm.spec = spec
    return algorithm


def _built_in(spec: str, problem: BanditProblem) -> Algorithm:
    has_model = spec.strip().startswith("epsilon-greedy") and "model=" in spec.replace(" ", "")
    name, settings = parse_spec(spec, _WITH_MODEL if has_model else _SETTINGS, "algorithm")
    forgetting = Forgetting(*map(settings.pop, FORGETTING))
    if "class" in settings:
        settings["over"] = settings.pop("class")
    has_tree = name == "exp4" and (settings["over"] or "").startswith("partition")  # too many experts to list
    kind = ModelGreedy if has_model else PartitionExp4 if has_tree else ALGORITHMS[name]
    algorithm: Algorithm = kind(problem, **settings)
    algorithm.forgetting = forgetting
    if (
        not isinstance(algorithm.representation, RawColumns)
        and algorithm.state_size * forgetting.blocks > MAX_WINDOW_CELLS
    ):
        raise InputError(f"{spec} holds too many numbers to keep a window of them. Use discount=, or fewer features.")
    return algorithm
