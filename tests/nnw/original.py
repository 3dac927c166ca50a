"""A fake of the original's Save routines: packs .nnw bytes with `struct`, independently of neuronet.formats.nnw.

`OriginalSerializer(weights).pack_net(descriptions)` stores the named weights, and fills other buffers with 0.5.
"""

import struct

import numpy as np

from neuronet.builder import build_layers
from tests.reference.functions import GELU, LRELU, NONE, SIGMOID, SOFTPLUS, TANH, divide_ceiling
from tests.reference.probabilistic import count_top_queries

HEADER = 0.25, 0.5, 0.75, 1735689600


def pack_int32(*values):
    return struct.pack(f"<{len(values)}i", *values)


def pack_collection(type_id, count, body):
    return struct.pack("<qii", -1, type_id, count) + body


def pack_buffer(values):
    return pack_collection(0x7882, np.size(values), np.asarray(values, "<f4").tobytes())


def create_filler(size):
    return np.full(size, 0.5)


def pack_list(*records):
    return pack_collection(0x7787, len(records), b"".join(records))


def pack_buffer_list(buffers):
    return pack_collection(0x7778, len(buffers), b"".join(map(pack_buffer, buffers)))


class OriginalSerializer:
    def __init__(self, weights, optimization=1, train=1):
        self.weights, self.optimization, self.train = weights, optimization, train
        self.batch, self.outer_weights = 10000, None

    def get_array(self, name, size):
        values = np.ravel(self.weights.get(name, []))
        return np.concatenate([values, create_filler(size - len(values))])

    def create_moments(self, size):
        return [create_filler(size)] * (2 if self.optimization else 1)

    def pack_base(self, type_id, size, activation=NONE, next_weights=None):
        if self.outer_weights is not None:  # the first record opened is the layer's own
            next_weights, self.outer_weights = self.outer_weights, None
        record_start = (
            pack_int32(type_id, activation, self.optimization, self.batch, 7, self.train)
            + pack_buffer(create_filler(size)) * 3
        )
        return record_start + (
            pack_int32(0)
            if next_weights is None
            else pack_int32(1) + b"".join(map(pack_buffer, [next_weights, *self.create_moments(len(next_weights))]))
        )

    def pack_base_record(self, size, next_weights=None):
        return self.pack_base(0x7883, size, next_weights=next_weights)

    def pack_conv(
        self, name, count, window, filters, activation=NONE, step=None, variables=1, type_id=0x7885, size=None
    ):
        weights = self.get_array(name, size or variables * filters * (window + 1))
        record_start = self.pack_base(type_id, variables * count * filters, activation) + pack_int32(
            window, step or window
        )
        return (
            record_start
            + b"".join(map(pack_buffer, [weights, *self.create_moments(len(weights))]))
            + pack_int32(filters, variables)
        )

    def pack_batch_norm(self, name, size, activation=NONE, type_id=0x7891, outputs=None):
        options = np.zeros((size, 9 if self.optimization else 7))
        for column, array_name in (0, "mean"), (1, "var"), (3, "gamma"), (4, "beta"):
            options[:, column] = self.get_array(name + array_name, size)
        return self.pack_base(type_id, outputs or size, activation) + pack_int32(self.batch) + pack_buffer(options)

    def pack_transpose(self, count, window, step=1, type_id=0x7902):
        return self.pack_base(type_id, count * window * step, TANH) + pack_int32(count, window)

    def pack_projection(self, prefix, description, width):
        return self.pack_conv(
            prefix + "conv", description.count, description.window, width, TANH
        ) + self.pack_batch_norm(prefix + "norm.", description.count * width)

    def pack_position_encoder(self, prefix, description, harmonics):
        width = 2 * harmonics * len(description.windows)
        return (
            self.pack_base(0x8045, description.count * width)
            + pack_buffer(description.windows)
            + self.pack_projection(prefix, description, width)
        )

    def pack_embedding(self, prefix, description):
        harmonics = divide_ceiling(description.window_out // 2, 2 * len(description.windows))
        record_start = self.pack_base(0x8046, description.count * description.window_out)
        plain = self.pack_projection(
            prefix, description, description.window_out - 2 * harmonics * len(description.windows)
        )
        return record_start + plain + self.pack_position_encoder(prefix + "time.", description, harmonics)

    def pack_rope(self, description):
        angle = np.arange(description.count)[:, None] / 10000 ** (
            np.arange(0, description.window, 2) / description.window
        )
        table = pack_buffer(np.stack([np.cos(angle), np.sin(angle)], -1))
        return (
            self.pack_base(0x8058, description.variables * description.count * description.window)
            + table
            + pack_int32(description.window, description.variables)
        )

    def pack_complex_attention(self, prefix, description):
        units, window, key_size, heads = description.count, description.window, description.window_out, description.step
        sizes = {
            "qkv": 6 * (window + 1) * heads * key_size,
            "w0": 2 * (key_size + 1) * heads * window,
            "ff1": 16 * (window + 1) * window,
        }
        sizes["ff2"] = 4 * (4 * window + 1) * window

        def pack_weights(*names):
            buffers = []
            for block in range(description.layers):
                buffers += [self.get_array(f"{prefix}blocks.{block}.{name}", sizes[name]) for name in names]
                buffers += [create_filler(sizes[name]) for _ in self.create_moments(0) for name in names]
            return pack_buffer_list(buffers)

        def pack_values(*lengths):
            return pack_buffer_list([create_filler(key_count) for key_count in lengths] * 2 * description.layers)

        return (
            self.pack_base(0x7927, 2 * units * window)
            + pack_int32(description.layers, heads, window, units, key_size)
            + (
                pack_values(6 * units * heads * key_size)
                + pack_weights("qkv")
                + pack_values(2 * units * units * heads)
                + pack_values(2 * units * heads * key_size)
            )
            + (
                pack_values(2 * units * window, 8 * units * window, 2 * units * window)
                + pack_weights("w0", "ff1", "ff2")
            )
        )

    def pack_relative_attention(self, prefix, units, window, key_size, heads, cross=None):
        key_count, inner_size = cross[0] if cross else units, heads * key_size
        activation, pool, scale = (SOFTPLUS, 4 * key_size, 4 * window) if cross else (GELU, window, 2 * window)
        data = self.pack_base(0x7973 if cross else 0x7967, units * window) + pack_int32(window, key_size, heads, units)
        data += self.pack_conv(prefix + "query", units, window, inner_size, activation) + self.pack_conv(
            prefix + "key", key_count, window, inner_size, activation
        )
        data += (
            self.pack_conv(prefix + "value", key_count, window, inner_size, SOFTPLUS)
            + self.pack_transpose(units, window)
            + self.pack_base_record(key_count * units)
        )
        for name in "bk", "bv":
            data += pack_list(
                self.pack_conv(f"{prefix}{name}1", key_count, units, window, TANH),
                self.pack_conv(f"{prefix}{name}2", key_count, window, inner_size, SOFTPLUS),
            )
        for name in "gc", "gp":
            data += pack_list(
                self.pack_base_record(1, self.get_array(prefix + name, 2 * units * inner_size)),
                self.pack_base_record(units * inner_size),
            )
        pooling = [
            self.pack_conv(prefix + "pool1", units, inner_size, pool, TANH),
            self.pack_conv(prefix + "pool2", units, pool, heads),
        ]
        pooling.append(self.pack_base(0x7894, units * heads) + pack_int32(units))
        scaling = (
            self.pack_conv(prefix + "scale1", units, key_size, scale, GELU if cross else LRELU),
            self.pack_conv(prefix + "scale2", units, scale, window),
        )
        if not cross:
            return (
                data
                + pack_list(self.pack_base_record(units * inner_size), *pooling)
                + pack_list(self.pack_base_record(units * key_size), *scaling)
            )
        data += pack_list(
            self.pack_base_record(units * inner_size),
            self.pack_base(0x7969, units * key_size) + pack_int32(key_size, heads, units) + pack_list(*pooling),
        )
        context = pack_list(
            self.pack_base_record(key_count * cross[1]),
            self.pack_conv(prefix + "kv_proj", key_count, cross[1], window, SOFTPLUS),
        )
        return data + pack_list(*scaling) + pack_int32(key_count) + context

    def pack_mh_conv(self, name, units, inputs, outputs, heads, variables=1, step=None, activation=NONE):
        heads = min(heads, inputs)
        size = variables * outputs * (divide_ceiling(inputs, heads) + 1)
        return self.pack_conv(name, units, inputs, outputs, activation, step, variables, 0x7997, size) + pack_int32(
            heads
        )

    def pack_feed_forward(self, prefix, units, window, hidden, heads, variables=1):
        record_start = self.pack_base(0x7998, variables * units * window)
        ff1 = self.pack_mh_conv(prefix + "ff1", units, window, hidden, heads, variables, activation=GELU)
        return record_start + ff1 + self.pack_mh_conv(prefix + "ff2", units, hidden, window, heads, variables)

    def pack_swiglu(self, prefix, units, window, outputs, step=None, variables=1):
        record_start = self.pack_base(0x8053, variables * units * outputs)
        a = self.pack_conv(prefix + "a", units, window, outputs, GELU, step, variables)
        return record_start + a + self.pack_conv(prefix + "b", units, window, outputs, NONE, step, variables)

    def pack_experts(self, prefix, units, window, hidden, expert_count, top, variables=1):
        return (
            self.pack_base(0x8055, variables * units * window)
            + self.pack_swiglu(prefix + "experts_", units, window, expert_count * hidden, variables=variables)
            + self.pack_swiglu(prefix + "shared_", units, window, hidden, variables=variables)
            + (
                self.pack_conv(
                    prefix + "experts_out",
                    units,
                    hidden,
                    window,
                    NONE,
                    expert_count * (hidden + 1) - 1,
                    variables,
                    0x8054,
                    variables * expert_count * window * (hidden + 1),
                )
                + pack_int32(expert_count)
            )
            + self.pack_conv(prefix + "shared_out", units, hidden, window, variables=variables)
            + (
                self.pack_base(0x8032, units * expert_count)
                + pack_int32(units)
                + self.pack_conv(prefix + "router", units, window, 2 * expert_count, variables=variables)
                + pack_int32(top - 1)
            )
            + self.pack_conv(prefix + "shared_gate", units, window, window, SIGMOID, variables=variables)
        )

    def pack_stack(self, prefix, description):
        units, window = (
            (description.count, description.window)
            if description.type == 0x7999
            else (description.units[0], description.windows[0])
        )
        record_start, inner = self.pack_base(description.type, units * window), []
        for block in (f"{prefix}blocks.{i}." for i in range(description.layers)):
            inner.append(
                self.pack_relative_attention(block + "own.", units, window, description.window_out, description.step)
            )
            if description.type != 0x7999:
                inner.append(
                    self.pack_relative_attention(
                        block + "cross.",
                        units,
                        window,
                        description.window_out,
                        description.step,
                        (description.units[1], description.windows[1]),
                    )
                )
            if description.type == 0x8056:
                inner.append(
                    self.pack_experts(
                        block + "moe.",
                        units,
                        window,
                        description.windows[2],
                        description.units[2],
                        description.windows[3],
                    )
                )
            else:
                inner.append(self.pack_feed_forward(block + "ff.", units, window, 2 * window, description.step))
        return record_start + pack_list(*inner)

    def pack_residual_conv(self, prefix, units, inputs, outputs, type_id=0x7911):
        data = self.pack_base(type_id, units * outputs)
        for i, window in enumerate([inputs, outputs, inputs]):
            data += self.pack_conv(f"{prefix}conv{i}", units, window, outputs, type_id=0x7984) + struct.pack("<f", 0.7)
            data += self.pack_batch_norm(f"{prefix}bn{i}.", units * outputs, NONE if i else GELU)
        return data + self.pack_base_record(units * inputs) + pack_int32(outputs)

    def pack_prob_attention(self, prefix, description):
        units, window, key_size, heads, top_count = (
            description.count,
            description.window,
            max(description.window_out, 5),
            description.step,
            count_top_queries(description.count),
        )
        return (
            (
                self.pack_residual_conv(prefix + "residual.", units, window, window, 0x8044)
                + pack_int32(window, key_size, heads, units, top_count, top_count)
            )
            + self.pack_conv(prefix + "qkv", units, window, 3 * heads * key_size, TANH)
            + b"".join(
                self.pack_base_record(key_count)
                for key_count in (
                    units * heads * key_size,
                    2 * units * heads * key_size,
                    top_count * heads,
                    top_count * heads * key_size,
                )
            )
            + (
                self.pack_conv(prefix + "pooling", top_count, heads * key_size, window, TANH)
                + self.pack_transpose(top_count, window)
                + self.pack_transpose(window, units)
            )
            + self.pack_conv(prefix + "scaling", window, top_count, units)
        )

    def pack_layer(self, prefix, description, sizes):
        activation, units, window = (
            NONE if description.activation is None else int(description.activation),
            description.count,
            description.window,
        )
        return {
            0x7883: lambda: self.pack_base(0x7883, units, activation),
            0x7885: lambda: self.pack_conv(
                prefix[:-1], units, window, description.window_out, activation, description.step, description.layers
            ),
            0x7886: lambda: self.pack_base(0x7886, units, activation) + pack_int32(window, description.step),
            0x7891: lambda: self.pack_batch_norm(prefix, units, activation),
            0x7978: lambda: self.pack_batch_norm(prefix, units, activation, 0x7978),
            0x7917: lambda: (
                self.pack_batch_norm(f"{description.layers}.", sizes[description.layers], NONE, 0x7917, units)
                + pack_int32(description.layers)
            ),
            0x7902: lambda: self.pack_transpose(units, window),
            0x7950: lambda: self.pack_transpose(units, window, description.step, 0x7950),
            0x7892: lambda: self.pack_base(0x7892, units) + struct.pack("<f", 0.01),
            0x8048: lambda: (
                self.pack_base(0x8048, 2 * units * description.layers)
                + pack_int32(units, description.layers, description.step)
            ),
            0x8045: lambda: self.pack_position_encoder(prefix, description, description.window_out),
            0x8046: lambda: self.pack_embedding(prefix, description),
            0x8057: lambda: (
                self.pack_conv(
                    prefix[:-1], units, window, description.window_out, NONE, window, description.variables, 0x8057
                )
                + pack_buffer(np.ones(description.variables))
            ),
            0x8058: lambda: self.pack_rope(description),
            0x7927: lambda: self.pack_complex_attention(prefix, description),
            0x7967: lambda: self.pack_relative_attention(
                prefix, units, window, description.window_out, description.step
            ),
            0x7973: lambda: self.pack_relative_attention(
                prefix,
                description.units[0],
                description.windows[0],
                description.window_out,
                description.step,
                (description.units[1], description.windows[1]),
            ),
            0x7997: lambda: self.pack_mh_conv(
                prefix[:-1],
                units,
                window,
                description.window_out,
                description.heads[1],
                description.heads[0],
                description.step,
                activation,
            ),
            0x7998: lambda: self.pack_feed_forward(
                prefix, units, window, description.window_out, description.heads[1], description.heads[0]
            ),
            0x7999: lambda: self.pack_stack(prefix, description),
            0x8000: lambda: self.pack_stack(prefix, description),
            0x8056: lambda: self.pack_stack(prefix, description),
            0x8053: lambda: self.pack_swiglu(
                prefix, units, window, description.window_out, description.step, description.variables
            ),
            0x8055: lambda: self.pack_experts(
                prefix,
                units,
                window,
                description.window_out,
                description.layers,
                description.step,
                description.variables,
            ),
            0x7911: lambda: self.pack_residual_conv(prefix, units, window, description.window_out),
            0x8044: lambda: self.pack_prob_attention(prefix, description),
        }[description.type]()

    def pack_net(self, descriptions, header=HEADER):
        layers, sizes = [], [layer.Neurons() for layer in build_layers(descriptions)]
        for index, description in enumerate(descriptions):
            self.batch = description.batch
            if index + 1 < len(descriptions) and descriptions[index + 1].type in (0x7883, 0x7983):
                self.outer_weights = self.get_array(str(index + 1), (sizes[index] + 1) * sizes[index + 1])
            elif index + 1 < len(descriptions) and descriptions[index + 1].type in (0x7895, 0x7899):
                quantile_count = sizes[index + 1] * descriptions[index + 1].window_out
                self.outer_weights = self.get_array(f"{index + 1}.fraction", (sizes[index] + 1) * quantile_count)
            layers.append(pack_list(self.pack_layer(f"{index}.", description, sizes)))
        return struct.pack("<dddq", *header) + pack_collection(0x7788, len(layers), b"".join(layers))
