"""Trains a deep model whose layers are Python calls, for a long recording under the Python tracer.

xprof capture --python-tracer-level 1 --delay 20s --duration 30s --stop -o deep.xplane.pb -- python deep_model.py
"""

from __future__ import annotations

import itertools

import jax
import jax.numpy as jnp

LAYERS = 80
WIDTH = 64


@jax.jit
def dense(x: jax.Array, weights: jax.Array) -> jax.Array:
    return jnp.tanh(x @ weights)


def loss(layers: list[jax.Array], x: jax.Array) -> jax.Array:
    if not layers:
        return jnp.mean(x * x)
    with jax.named_scope(f"layer_{LAYERS - len(layers)}"):
        x = x + dense(x, layers[0])
    return loss(layers[1:], x)


def train() -> None:
    batch, *layers = jax.random.normal(jax.random.key(0), (LAYERS + 1, WIDTH, WIDTH)) / WIDTH
    for number in itertools.count():
        with jax.profiler.StepTraceAnnotation("train", step_num=number):
            gradients = jax.grad(loss)(layers, batch)
            layers = [weights - 0.01 * gradient for weights, gradient in zip(layers, gradients, strict=True)]


train()
