"""Looks into speaker stores."""

import sqlite3
from contextlib import closing

import numpy as np


def names(store):
    return [entry["name"] for entry in store.speakers()]


def sql(store, statement):
    with closing(sqlite3.connect(store.path)) as connection, connection:
        return connection.execute(statement).fetchall()


def same_model(one, other):
    first, second = one.model().arrays(), other.model().arrays()
    return first.keys() == second.keys() and all(np.array_equal(first[key], second[key]) for key in first)


def loud_pieces(store, clip):
    """Bytes of a clip's audio that no other audio has by chance."""
    [(pcm,)] = sql(store, f"SELECT pcm FROM clips WHERE id = {clip}")
    pieces = [pcm[at : at + 48] for at in range(0, len(pcm) - 48, 1000)]
    return [piece for piece in pieces if len(set(piece)) > 30]
