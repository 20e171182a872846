"""Refuses options that do not fit the target or each other, before any work starts."""

from collections.abc import Callable
from typing import Any

from unteach.core.behaviour import Behaviour
from unteach.core.errors import BadInputError, require_train_extra
from unteach.core.kinds import Target
from unteach.core.target import Subject, Tool
from unteach.pipeline.options import AuditArguments, ForgetArguments, Targets, check_target, check_values, given_options
from unteach.targets.commands import package_for

_WITH_RECORD_ONLY = ("record_only", "home", "dry_run", "reveal")


def check_forget(given: ForgetArguments) -> None:
    _check_for_target(given)
    changes = given.forget_options()
    if given.record_only:
        if unused := [
            option.flag_of(each) for each, option, _ in given_options(given) if each.name not in _WITH_RECORD_ONLY
        ]:
            raise BadInputError(f"--record-only only writes the request to the ledger. Leave out {', '.join(unused)}.")
    elif isinstance(target_of(given.target), Behaviour) and "weights" in changes.channels:
        raise BadInputError("--channel weights is for a subject or a tool, not for a behaviour.")
    elif given.method is not None:
        if changes.leaves_the_weights or given.skip_weights:
            flag = "--skip-weights" if given.skip_weights else "--channel"
            raise BadInputError(f"{flag} excludes training the model, which rules out --method. Leave out one of them.")
        _check_method(given.method, is_for_a_tool=isinstance(given.target, Tool))


def check_audit(given: AuditArguments) -> None:
    if given.target is None:
        check_target(given, "subject", "an audit of every request")
        check_values(given)
    else:
        _check_for_target(given)
    if given.traces and (given.attacks or given.thorough or given.unseen or given.retain or given.access == "weights"):
        raise BadInputError(
            "--traces audits recorded conversations and does not run the agent. Leave out --attack, --thorough, "
            "--unseen, --retain and --access weights."
        )
    if given.base and not given.unseen:
        raise BadInputError(
            "An audit uses --base only for the attack `lira`, which needs --unseen. Give both or neither."
        )


def target_of(target: object) -> Targets:
    """The target as the jobs take it: a tool with `when` is a behaviour, and one subject is a list of one."""
    if isinstance(target, Tool) and target.when:
        return target.as_a_behaviour()
    if isinstance(target, Target) and not isinstance(target, Subject):
        return target
    subjects: list[Any] = list(target) if isinstance(target, list | tuple) else [target]
    if not subjects or not all(isinstance(subject, Subject) for subject in subjects):
        raise BadInputError('The target must be Tool("name"), Behaviour(...), Subject("name"), or a list of subjects.')
    return subjects


def _check_for_target(given: AuditArguments | ForgetArguments) -> None:
    has_when = isinstance(given.target, Tool) and given.target.when
    called = "a behaviour, which is what --when makes of a tool" if has_when else ""
    check_target(given, package_for(target_of(given.target)), called)
    check_values(given)


def _check_method(method: str | Callable[..., Any], *, is_for_a_tool: bool) -> None:
    require_train_extra()
    from unteach.channels.weights.methods import METHODS, SUBJECT_CHOICES, find_method

    known = METHODS | SUBJECT_CHOICES
    own, kind, other = (METHODS, "tool", "subject") if is_for_a_tool else (SUBJECT_CHOICES, "subject", "tool")
    if (name := find_method(method, known).name) in known.keys() - own.keys():
        raise BadInputError(f"--method {name} is for a {other}. For a {kind}, choose from: {', '.join(own)}.")
