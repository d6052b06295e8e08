"""The sorts of callable that a stage may be, and the decorators around them."""

import functools
from collections.abc import Coroutine, Generator

from tests.differential.behaviour import note, pause, perform
from tests.differential.payloads import each_leaf


def function(item, plan, salt=0):
    (result,) = perform(item, plan, salt, generator=False)
    return result


async def coroutine(item, plan, salt=0):
    await pause(item, plan, generator=False)
    return function(item, plan, salt)


def returns_coroutine(item, plan, salt=0):
    return coroutine(item, plan, salt)


def generator(item, plan, salt=0):
    yield from perform(item, plan, salt, generator=True)


async def async_generator(item, plan, salt=0):
    await pause(item, plan, generator=True)
    for result in generator(item, plan, salt):
        yield result


@functools.cache
def cached(item, plan, salt=0):
    return function(item, plan, salt)


def closure(plan):
    def enclosed(item, salt=0):
        return function(item, plan, salt)

    return enclosed


class Holder:
    def __init__(self, plan):
        self.plan = plan

    def method(self, item, salt=0):
        return function(item, self.plan, salt)


class Worker:
    def __init__(self, plan, salt=0):
        self.plan, self.salt = plan, salt
        note(plan, "built")

    def __call__(self, item):
        return function(item, self.plan, self.salt)

    def close(self):
        note(self.plan, "closed")


class AsyncWorker(Worker):
    async def __call__(self, item):
        return await coroutine(item, self.plan, self.salt)

    async def close(self):
        note(self.plan, "closed")


class Settings:
    """With `PLANS`, what the program sets after this module's import."""

    plans = None


PLANS = {}


def from_a_variable(item, key, salt=0):
    return function(item, PLANS[key], salt)


def from_an_attribute(item, key, salt=0):
    return function(item, Settings.plans[key], salt)


def set_in_the_module(call, plan):
    key = max(PLANS, default=0) + 1
    PLANS[key] = plan
    PLANS.pop(key - 20, None)
    Settings.plans = dict(PLANS)
    return call, {"key": key}


# From a plan, the callable and the `kwargs` that it needs.
SORTS = {
    "function": lambda plan: (function, {"plan": plan}),
    "lambda": lambda plan: (lambda item, salt=0: function(item, plan, salt), {}),
    "closure": lambda plan: (closure(plan), {}),
    "partial": lambda plan: (functools.partial(function, plan=plan), {}),
    "bound method": lambda plan: (Holder(plan).method, {}),
    "cached": lambda plan: (cached, {"plan": plan}),
    "module's variable": functools.partial(set_in_the_module, from_a_variable),
    "class's attribute": functools.partial(set_in_the_module, from_an_attribute),
    "class": lambda plan: (Worker, {"plan": plan}),
    "async class": lambda plan: (AsyncWorker, {"plan": plan}),
    "coroutine": lambda plan: (coroutine, {"plan": plan}),
    "returns coroutine": lambda plan: (returns_coroutine, {"plan": plan}),
    "generator": lambda plan: (generator, {"plan": plan}),
    "async generator": lambda plan: (async_generator, {"plan": plan}),
}
GENERATORS = {"generator", "async generator"}


def stamped(result):
    """The effect of every decorator, so that it shows if one is lost or applied twice."""
    return each_leaf(lambda leaf: ("stamped", leaf), result)


async def stamped_later(result):
    return stamped(await result if isinstance(result, Coroutine) else result)


def plain(call):
    @functools.wraps(call)
    def wrapper(*args, **kwargs):
        result = call(*args, **kwargs)
        return stamped_later(result) if isinstance(result, Coroutine) else stamped(result)

    return wrapper


def awaiting(call):
    @functools.wraps(call)
    async def wrapper(*args, **kwargs):
        return await stamped_later(call(*args, **kwargs))

    return wrapper


def yielding(call):
    @functools.wraps(call)
    async def wrapper(*args, **kwargs):
        results = call(*args, **kwargs)
        if isinstance(results, Generator):
            for result in results:
                yield stamped(result)
        else:
            async for result in results:
                yield stamped(result)

    return wrapper


DECORATORS = {"plain": plain, "awaiting": awaiting}
GENERATOR_DECORATORS = {"yielding": yielding}


def decorated(call, name):
    decorate = (DECORATORS | GENERATOR_DECORATORS)[name]
    if isinstance(call, type):
        return type(call.__name__, (call,), {"__call__": decorate(call.__call__), "__module__": __name__})
    return decorate(call)
