"""Trains until it is killed, with a profiler server: job.py jax|tf PORT [slow] [deeper]

With `slow`, the job does needless work in the scope `planted`. With `deeper`, it has 10% more layers.
"""

import itertools
import sys

framework, port, is_slow = sys.argv[1], int(sys.argv[2]), "slow" in sys.argv[3:]
WIDTH, LAYERS = 256, 22 if "deeper" in sys.argv[3:] else 20


def run_jax():
    import jax
    import jax.numpy as jnp

    @jax.jit
    def step(x, weights):
        for layer, w in enumerate(weights):
            with jax.named_scope(f"layer{layer}"):
                x = jnp.tanh(x @ w)
        if is_slow:
            with jax.named_scope("planted"):
                x = x.at[:32].set(jnp.sort(x[:32]))
        return x

    keys = jax.random.split(jax.random.key(0), LAYERS + 1)
    x, *weights = (jax.random.normal(key, (WIDTH, WIDTH)) for key in keys)
    step(x, weights).block_until_ready()
    _server = jax.profiler.start_server(port)
    for number in itertools.count():
        with jax.profiler.StepTraceAnnotation("train", step_num=number):
            step(x, weights).block_until_ready()


def run_tf():
    import tensorflow as tf

    x, *weights = (tf.random.normal((WIDTH, WIDTH)) for _ in range(LAYERS + 1))

    @tf.function
    def step(x):
        for layer, w in enumerate(weights):
            with tf.name_scope(f"layer{layer}"):
                x = tf.tanh(x @ w)
        if is_slow:
            with tf.name_scope("planted"):
                x = tf.concat([tf.math.top_k(x[:128], WIDTH).values, x[128:]], 0)
        return x

    step(x)
    tf.profiler.experimental.server.start(port)
    for number in itertools.count():
        with tf.profiler.experimental.Trace("train", step_num=number, _r=1):
            step(x).numpy()


{"jax": run_jax, "tf": run_tf}[framework]()
