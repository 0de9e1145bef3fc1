"""The algorithms that read no context, or keep one copy of themselves for each."""

from offbandit.online.algorithms.counting import PerContext
from offbandit.online.algorithms.elimination import Elimination
from offbandit.online.algorithms.epsilon_greedy import EpsilonGreedy
from offbandit.online.algorithms.exp3 import Exp3
from offbandit.online.algorithms.thompson import Thompson
from offbandit.online.algorithms.ucb1 import UCB1
from offbandit.online.algorithms.uniform import Uniform

CONTEXT_FREE: dict[str, type[PerContext]] = {
    "uniform": Uniform,
    "epsilon-greedy": EpsilonGreedy,
    "ucb1": UCB1,
    "elimination": Elimination,
    "exp3": Exp3,
    "thompson": Thompson,
}
