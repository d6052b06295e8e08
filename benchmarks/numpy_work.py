"""A module that is costly to import."""

import os

import numpy


def answer(_=None):
    return os.getpid(), int(numpy.arange(4).sum())


def answer_to(queue):
    queue.put(answer())
