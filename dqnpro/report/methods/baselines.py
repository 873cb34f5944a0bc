"""Which method is compared with which."""

import itertools

from dqnpro.report.methods.method import Method, all_flags, by_protocol, with_results
from dqnpro.runs.algorithms import ALGORITHMS, Algorithm, strengths

Comparison = tuple[Method, Method]  # a method and its baseline


def has_same_settings(method: Method, other: Method) -> bool:
    """Whether the two differ only in their algorithms and in what was tuned."""
    free = {*strengths(method.algorithm) - strengths(other.algorithm), *method.tuning.flags, *other.tuning.flags}
    for one, two in ((method, other), (other, method)):
        theirs = all_flags(two)
        for flag in one.settings.keys() - free:
            if flag in theirs and theirs[flag] != one.settings[flag]:
                return False
            if flag not in theirs and not any(run.at_default(flag) for run in one.runs):
                return False
    return True


def matching(method: Method, variants: list[Method]) -> list[Method]:
    """Those variants of one baseline, such as DQN at three periods, that agree with the method where they vary."""
    varied = set()
    for one, other in itertools.permutations(variants, 2):
        varied |= {flag for flag, _ in one.settings.items() - other.settings.items()}
    varied -= {flag for x in [method, *variants] for flag in x.tuning.flags}
    own = {flag: value for flag, value in all_flags(method).items() if flag in varied}
    return [variant for variant in variants if own.items() <= all_flags(variant).items()]


def default_baselines(method: Method, methods: list[Method]) -> list[Method]:
    if method.algorithm not in ALGORITHMS:  # a user's script, whatever its defaults are
        dqns = [x for x in methods if x.algorithm == Algorithm()]
        return matching(method, [x for x in dqns if x.tuning.search == method.tuning.search] or dqns)
    return [x for x in methods if x.algorithm == method.algorithm.baseline and has_same_settings(method, x)]


def closest(method: Method, found: list[Method]) -> list[Method]:
    """The baselines that share a task with the method. Those of its own search, and then of its code, are preferred."""
    found = [x for x in found if x.tasks.keys() & method.tasks]
    found = [x for x in found if x.tuning.search == method.tuning.search] or found
    return [x for x in found if x.code == method.code] or found


def chosen_comparisons(methods: list[Method]) -> list[Comparison]:
    """Every other method with each name of --baseline. Two baselines are compared once, the later with the earlier."""
    pairs: list[Comparison] = []
    for place in sorted({place for method in methods for place in method.baseline_for}):
        variants = [method for method in methods if place in method.baseline_for]
        for method in (method for method in methods if method not in variants):
            found = closest(method, matching(method, variants))
            pairs += [(method, x) for x in found if (method, x) not in pairs and (x, method) not in pairs]
    return sorted(pairs, key=lambda pair: methods.index(pair[0]))


def comparisons(methods: list[Method]) -> list[Comparison]:
    """Each method with its baselines, both narrowed to the runs that have a result."""
    pairs = []
    for comparable in by_protocol(with_results(methods)).values():
        if any(method.baseline_for for method in comparable):
            pairs += chosen_comparisons(comparable)
        else:
            for method in comparable:
                pairs += [(method, x) for x in closest(method, default_baselines(method, comparable))]
    return pairs
