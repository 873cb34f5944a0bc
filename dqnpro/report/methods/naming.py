"""Sorts runs into tasks and methods, and names each by how it differs from the others."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dqnpro.errors import BadInput
from dqnpro.report.methods.method import Method
from dqnpro.report.methods.versions import assumed, code_versions, environment_versions
from dqnpro.runs.algorithms import SYMBOLS, Algorithm, Settings, protocol_of
from dqnpro.runs.run import ENDED, Run, grouped
from dqnpro.terminal import Note


def with_variants(runs: list[Run], pool_code: bool, note: Note) -> list[Run]:
    """One environment id is several tasks, if its arguments or its code differ."""
    kwargs = assumed([run.env_kwargs for run in runs], [(run.game, run.flags.get("env_kwargs", "{}")) for run in runs])
    codes = environment_versions(runs, kwargs, note)
    words = {}
    for run, arguments, code in zip(runs, kwargs, codes, strict=True):
        words[run] = [f"{name}={json.dumps(value)}" for name, value in json.loads(arguments or "{}").items()]
        words[run] += [f"code={code}"] if code and not pool_code else []
    variants: dict[Run, str] = {}
    for game, own in grouped(runs, lambda run: run.game).items():
        common = set.intersection(*(set(words[run]) for run in own))
        variants |= {run: " ".join(word for word in words[run] if word not in common) for run in own}
        count = len({variants[run] for run in own})
        if count > 1:
            note(f"{game} is {count} tasks, since its arguments or code differ; --pool-code ignores the code")
    return [replace(run, variant=variants[run]) for run in runs]


def with_new_flags(runs: list[Run]) -> dict[Run, Settings]:
    """Each run's settings. A run from before a flag existed gets the default that later runs agree on, if any."""
    settings: dict[Run, Settings] = {}
    for family in grouped(runs, lambda run: (run.algorithm, run.flags.get("preset"))).values():
        seen = {(flag, value) for run in family for flag, value in run.settings.items() if run.at_default(flag)}
        defaults = [found[0] for found in grouped(seen, lambda item: item[0]).values() if len(found) == 1]
        settings |= {run: run.settings | {flag: x for flag, x in defaults if flag not in run.flags} for run in family}
    return settings


def spelled(value: Any, others: set[Any]) -> str:
    """A number with over six digits, as a search draws them, is rounded to three unless it would equal another."""
    if not isinstance(value, float):
        return str(value)
    alike = [x for x in others if isinstance(x, float) and f"{x:.3g}" == f"{value:.3g}"]
    return f"{value:.12g}" if len(alike) > 1 or float(f"{value:.6g}") == value else f"{value:.3g}"


def flags_of_twins(method: Method, kin: list[Method]) -> set[str]:
    """The searched flags, if this tuned method differs from another only in the values that were chosen."""
    flags: set[str] = set()
    for other in (other for other in kin if other is not method and method.tuning.flags and other.tuning.flags):
        searched = {*method.tuning.flags, *other.tuning.flags}
        if {flag for flag, _ in method.settings.items() ^ other.settings.items()} <= searched:
            flags |= searched
    return flags


def told_apart(method: Method, methods: list[Method]) -> Method:
    """The method, named by its label's flags, by its protocol and by how it differs from its algorithm's others."""
    peers = [x for x in methods if x.settings.get("preset") == method.settings.get("preset")]
    kin = [x for x in peers if (x.algorithm, x.title) == (method.algorithm, method.title)]
    rivals = dict.fromkeys(protocol_of(method.settings), peers) | {"preset": methods}
    labelled = next((run.label_flags for run in method.runs if run.label == method.title), ())
    needed = flags_of_twins(method, kin) | set(labelled).difference(method.tuning.flags)
    shown = {}
    for flag in dict.fromkeys([*labelled, *sorted(method.settings)]):
        others = [x for x in rivals.get(flag, kin) if flag in needed or flag not in x.tuning.flags]
        values = {x.settings.get(flag, ...) for x in others}
        if flag in needed or (len(values) > 1 and flag not in method.tuning.flags):
            shown[flag] = spelled(method.settings.get(flag, method.runs[0].value_of(flag)), values)
    scripts = {run.script for run in method.runs}
    alike = [x for x in methods if x.algorithm == method.algorithm or any(run.script in scripts for run in x.runs)]
    return replace(method, shown=shown, shows_code=bool(method.code) and any(x.code != method.code for x in alike))


def place(method: Method) -> tuple[Any, ...]:
    return method.algorithm.name, method.title, [(flag, method.rank(flag)) for flag in method.shown], method.code


def methods_of(runs: list[Run], pool_code: bool, note: Note) -> list[Method]:
    """Groups the runs, but for trials. Of two copies of a run, it keeps one that has ended, or else the earlier."""
    runs = sorted((run for run in runs if run.tuning.is_scored), key=lambda run: run.state not in ENDED)
    runs = with_variants(runs, pool_code, note)
    settings = with_new_flags(runs)
    for run in (run for run in runs if " on " in run.tuning.method):  # it is one method, with a choice for each game
        settings[run] = settings[run] | dict.fromkeys(run.tuning.flags, "tuned")
    codes = dict(zip(runs, [""] * len(runs) if pool_code else code_versions(runs), strict=True))
    with_fr = any(run.algorithm.online for run in runs)
    methods = []
    groups = grouped(runs, lambda run: (run.algorithm, frozenset(settings[run].items()), codes[run], run.tuning.flags))
    for (algorithm, _, code, _), own in groups.items():
        copies = grouped(own, lambda run: (run.task, run.seed)).values()
        for kept, *others in copies:
            for run in others:
                note(f"{run.folder}: left out, since {kept.folder} holds the same settings, game and seed")
        # The FR paper calls its baseline TN, for target network.
        as_tn = with_fr and algorithm == Algorithm() and own[0].flags.get("preset") == "cleanrl"
        title = next((run.label for run in own if run.label), "DQN (TN)" if as_tn else algorithm.name)
        methods.append(Method([kept for kept, *_ in copies], algorithm, settings[own[0]], code, title, shown={}))
    methods = sorted((told_apart(method, methods) for method in methods), key=place)
    names = [method.name for method in methods]  # only a label that two algorithms share can repeat a name
    return [replace(x, title=f"{x.title} ({x.algorithm.name})") if names.count(x.name) > 1 else x for x in methods]


def arranged(
    methods: list[Method], rename: dict[str, str], order: Sequence[str], baselines: Sequence[str], only: Sequence[str]
) -> list[Method]:
    """The methods under the user's names, in the user's order, with the baselines and the hidden ones marked."""
    usual = {flag: SYMBOLS.get(flag, flag) for method in methods for flag in method.shown}
    symbols = {flag: rename.get(flag, rename.get(symbol, symbol)) for flag, symbol in usual.items()}
    new, names = {}, {}
    for old in methods:
        title = rename.get(old.title, rename.get(old.algorithm.name, old.title))
        new[old] = replace(old, title=title, renamed=rename.get(old.name, ""), symbols=symbols)
        names[old] = [new[old].name, old.name, title, old.title, old.algorithm.name]

    def named(name: str, flag: str) -> list[Method]:
        """The methods that a name selects. A method's name wins over an algorithm's, and a new name over an old."""
        for candidates in zip(*names.values(), strict=True):
            if name in candidates:
                return [method for method, candidate in zip(methods, candidates, strict=True) if candidate == name]
        raise BadInput(f"{flag}: there is no method or algorithm {name!r}; the methods are {[x.name for x in methods]}")

    for name in sorted(rename.keys() - {*usual, *usual.values()}):
        named(name, "--rename")
    titles = {(new[old].title, old.title) for old in methods}
    if len({method.name for method in new.values()}) < len(methods) or len(dict(titles)) < len(titles):
        raise BadInput("--rename must not give two methods or algorithms the same name")
    kept = {method for name in only for method in named(name, "--only")} or set(methods)
    chosen = [named(name, "--baseline") for name in baselines]
    if any(map(kept.isdisjoint, chosen)):
        raise BadInput("--only must keep the methods of --baseline")
    for method in methods:
        places = tuple(place for place, variants in enumerate(chosen) if method in variants)
        new[method] = replace(new[method], baseline_for=places, is_hidden=method not in kept)
    first = [method for name in order for method in named(name, "--order")]
    return [new[method] for method in dict.fromkeys(first + methods)]
