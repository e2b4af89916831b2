import jax


def norm_relu(x, scale, offset):
    x = x - x.mean(-1, keepdims=True)
    return jax.nn.relu(
        x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * scale[None] + offset[None]
    )
