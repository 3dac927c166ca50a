"""Extends the fake of the original's Save routines to the layers that the series' other articles share."""

import struct

import numpy as np

from tests.nnw.original import OriginalSerializer, create_filler, pack_buffer, pack_buffer_list, pack_int32, pack_list
from tests.reference.functions import NONE

BRANCHES = "time", "variable"


def get_activation(description):
    return NONE if description.activation is None else int(description.activation)


class LibrarySerializer(OriginalSerializer):
    """Each `pack_*` method of PACKERS takes an array name prefix, a description and the input count."""

    def pack_layer(self, prefix, description, sizes):
        if description.type not in PACKERS:
            return super().pack_layer(prefix, description, sizes)
        return PACKERS[description.type](self, prefix, description, sizes[max(int(prefix[:-1]) - 1, 0)])

    def join_arrays(self, prefix, size):
        """Return all arrays of a layer as one buffer."""
        arrays = [np.ravel(array) for name, array in self.weights.items() if f"{name}.".startswith(prefix)]
        return np.concatenate(arrays) if arrays else create_filler(size)

    def pack_adam_weights(self, weights):
        return pack_buffer(weights) + pack_buffer(create_filler(len(weights))) * 2

    def pack_holder(self, name, input_count, output_count):
        return self.pack_base_record(input_count, self.get_array(name, output_count * (input_count + 1)))

    def pack_softmax(self, row_count, length):
        return self.pack_base(0x7894, row_count * length) + pack_int32(row_count)

    def pack_two_input_dense(self, name, input_count, second_count, output_count, activation=NONE):
        weights = self.get_array(name, output_count * (input_count + second_count + 1))
        return (
            self.pack_base(0x7898, output_count, activation)
            + pack_int32(second_count)
            + self.pack_adam_weights(weights)
        )

    def pack_concatenate(self, prefix, description, input_count):
        return self.pack_two_input_dense(
            prefix[:-1],
            max(input_count, description.window),
            description.step,
            description.count,
            get_activation(description),
        )

    def pack_multi_model(self, prefix, description, input_count):
        weights = self.get_array(prefix[:-1], description.step * description.count * (description.window + 1))
        return self.pack_base(
            0x7897, description.step * description.count, get_activation(description), weights
        ) + pack_int32(description.step)

    def pack_cg_conv(self, prefix, description, input_count):
        base = self.pack_base(0x7904, description.count)
        holders = b"".join(
            self.pack_holder(prefix + name, description.window, description.count) for name in ("gate", "signal")
        )
        return base + holders + self.pack_base_record(description.count) * 2

    def pack_position_code(self, prefix, description, input_count):
        table = [
            (np.cos if j % 2 else np.sin)(u / 10000 ** (2 * (j // 2) / description.window))
            for u in range(description.count)
            for j in range(description.window)
        ]
        return self.pack_base(0x7901, description.count * description.window) + pack_buffer(table)

    def pack_learned_position_code(self, prefix, description, input_count):
        return (
            self.pack_base(0x7919, description.count)
            + self.pack_holder(prefix[:-1], 1, description.count)
            + self.pack_base_record(description.count)
        )

    def pack_patching(self, prefix, description, input_count):
        return (
            self.pack_base(
                0x7921, description.count * description.layers * description.window_out, get_activation(description)
            )
            + pack_int32(
                description.window, description.window_out, description.step, description.count, description.layers
            )
            + self.pack_adam_weights(
                self.get_array(prefix[:-1], description.layers * description.window_out * (description.window + 1))
            )
        )

    def pack_conv_sam(self, prefix, description, input_count):
        conv = self.pack_conv(
            prefix[:-1],
            description.count,
            description.window,
            description.window_out,
            get_activation(description),
            description.step,
            1,
            0x7984,
        )
        return conv + struct.pack("<f", abs(description.probability))

    def pack_fredf(self, prefix, description, input_count):
        length = 2 ** int(np.ceil(np.log2(description.count if description.step else description.window)))
        sizes = pack_int32(description.window, description.count, length, description.step)
        return (
            self.pack_base(0x7926, description.count * description.window)
            + sizes
            + struct.pack("<f", description.probability)
        )

    def pack_embedding_stack(self, prefix, description, input_count):
        return (
            self.pack_base(0x7900, description.count * len(description.windows) * description.window_out)
            + self.pack_adam_weights(
                self.join_arrays(prefix, description.window_out * (input_count + len(description.windows)))
            )
            + pack_int32(len(description.windows), *description.windows, description.window_out, description.count)
        )

    def pack_lstm(self, prefix, description, input_count):
        width = input_count // description.layers
        weights = self.join_arrays(prefix, 4 * description.count * (description.count + width + 1))
        return (
            self.pack_base(0x7893, description.layers * description.count)
            + pack_int32(width, description.layers)
            + self.pack_adam_weights(weights)
        )

    def pack_multi_window_conv(self, prefix, description, input_count):
        weights = self.join_arrays(
            prefix, description.window_out * (sum(description.windows) + len(description.windows))
        )
        return (
            self.pack_base(
                0x8047,
                description.layers * description.count * len(description.windows) * description.window_out,
                get_activation(description),
            )
            + pack_int32(0, description.step)
            + b"".join(map(pack_buffer, [weights, *self.create_moments(len(weights))]))
            + pack_int32(description.window_out, description.layers, len(description.windows), *description.windows)
        )

    def pack_quantile_head(self, prefix, description, input_count):
        size = description.count * description.window_out
        data = self.pack_base(description.type, description.count, get_activation(description))
        data += self.pack_base_record(size) + self.pack_softmax(description.count, description.window_out)
        data += self.pack_holder(prefix + "embedding", size, input_count) + self.pack_base_record(input_count)
        data += self.pack_holder(prefix + "hidden", input_count, 4 * size)
        data += self.pack_holder(prefix + "quantile", 4 * size, size) + self.pack_base_record(size)
        if description.type == 0x7899:
            data += self.pack_two_input_dense(prefix + "alpha", input_count, size, description.count)
        return data

    def pack_weight_list(self, prefix, blocks, **sizes):
        buffers = []
        for block in blocks:
            buffers += [self.get_array(f"{prefix}blocks.{block}.{name}", size) for name, size in sizes.items()]
            buffers += [create_filler(size) for _ in self.create_moments(0) for size in sizes.values()]
        return pack_buffer_list(buffers)

    def pack_transformer(self, prefix, description, input_count):
        is_mlkv, key_size, blocks = description.type == 0x7931, description.window_out, range(description.layers)
        units, width, heads = (
            (description.units[0], description.windows[0], description.heads[0])
            if is_mlkv
            else (description.count, description.window, description.step)
        )
        values = pack_buffer_list([create_filler(units)] * 2 * description.layers)
        projection = {"q" if is_mlkv else "qkv": (1 if is_mlkv else 3) * heads * key_size * (width + 1)}
        sizes = {"w0": (key_size + 1) * heads * width, "ff1": 4 * width * (width + 1), "ff2": width * (4 * width + 1)}
        data = self.pack_base(description.type, units * width, get_activation(description)) + pack_int32(
            description.layers, heads, width, units, key_size
        )
        data += values + self.pack_weight_list(prefix, blocks, **projection) + values * 3
        data += self.pack_weight_list(prefix, blocks, **sizes)
        if is_mlkv:
            kv = self.pack_weight_list(
                prefix,
                blocks[:: description.step],
                kv=2 * description.heads[1] * key_size * (description.windows[1] + 1),
            )
            data += (
                pack_int32(description.step, description.heads[1])
                + values
                + kv
                + pack_int32(description.windows[1], description.units[1])
            )
        return data + struct.pack("<f", description.probability) * (description.type == 0x7896)

    def pack_mlp(self, prefix, row_count, width):
        return self.pack_conv(prefix + "ff1", row_count, width, 4 * width) + self.pack_conv(
            prefix + "ff2", row_count, 4 * width, width
        )

    def pack_mh2(self, prefix, description, input_count):
        is_cross, inner_size = description.type == 0x7909, description.step * description.window_out
        units, width = (
            (description.units[0], description.windows[0]) if is_cross else (description.count, description.window)
        )
        key_count, key_width = (description.units[1], description.windows[1]) if is_cross else (width, units)
        return (
            self.pack_base(description.type, units * width)
            + self.pack_conv(prefix + "q", units, width, inner_size)
            + self.pack_conv(prefix + "kv", key_count, key_width, 2 * inner_size)
            + self.pack_transpose(units, width)
            + self.pack_conv(prefix + "w0", units, inner_size, width)
            + self.pack_mlp(prefix, units, width)
            + pack_int32(units, width, description.step, description.window_out, *[key_width, key_count] * is_cross)
        )

    def pack_rmat(self, prefix, description, input_count):
        base, records = self.pack_base(0x7968, input_count), []
        for block in (f"{prefix}blocks.{index}." for index in range(description.layers)):
            records.append(
                self.pack_relative_attention(
                    block + "own.", description.count, description.window, description.window_out, description.step
                )
            )
            records.append(
                self.pack_residual_conv(block + "residual.", description.count, description.window, description.window)
            )
        return base + pack_list(*records)

    def pack_node(self, prefix, width, variable_count, count):
        size = variable_count * width * (width + 2)
        buffers = [
            x for name in ("w1", "w2") for x in (self.get_array(prefix + name, size), *[create_filler(size)] * 2)
        ]
        base = self.pack_base(0x7915, count * variable_count * width)
        return base + pack_buffer_list(buffers) + pack_int32(width, variable_count, count)

    def pack_conformer(self, prefix, description, input_count):
        row_count, inner_size = description.count * description.layers, description.step * description.window_out
        return (
            self.pack_base(0x7916, input_count)
            + self.pack_conv(prefix + "qkv", row_count, description.window, 3 * inner_size)
            + self.pack_conv(prefix + "w0", row_count, inner_size, description.window)
            + b"".join(
                self.pack_node(f"{prefix}node.{index}.", description.window, description.layers, description.count)
                for index in range(3)
            )
            + self.pack_mlp(prefix, row_count, description.window)
            + pack_int32(
                description.window, description.window_out, description.step, description.layers, description.count
            )
        )

    def pack_tide(self, prefix, description, input_count):
        widths = [2 * description.window, *description.windows, description.window_out]
        data = self.pack_base(0x7922, description.count * description.window_out)
        data += pack_int32(
            description.window, description.window_out, description.count, description.step, len(widths) - 1
        )
        for index in range(len(widths) - 1):
            data += self.pack_residual_conv(f"{prefix}encoder.{index}.", description.count, *widths[index : index + 2])
        return (
            data
            + self.pack_conv(prefix + "residual", description.count, description.window, description.window_out)
            + self.pack_residual_conv(prefix + "past.", 1, description.step, description.count * description.window)
            + self.pack_residual_conv(
                prefix + "future.", 1, description.step, description.count * description.window_out
            )
            + self.pack_residual_conv(
                prefix + "decoder.", description.count, 2 * description.window_out, description.window_out
            )
        )

    def pack_fedw(self, prefix, description, input_count):
        return (
            self.pack_base(0x7924, input_count)
            + self.pack_conv("", description.count, description.window, description.window_out, type_id=0x7923)
            + self.pack_softmax(description.count, description.window_out)
            + self.pack_mlp(prefix, description.count, description.window)
            + self.pack_base_record(description.window)
            + self.pack_batch_norm(prefix + "norm.", description.count * description.window_out)
            + pack_int32(description.window, description.count, description.window_out)
        )

    def pack_two_axis_map(self, prefix, input_shape, output_shape, starts_with_transpose):
        first_size, second_size = input_shape if starts_with_transpose else input_shape[::-1]
        return pack_list(
            *[self.pack_transpose(*input_shape)] * starts_with_transpose,
            self.pack_conv(prefix + "first", second_size, first_size, output_shape[0]),
            self.pack_transpose(second_size, output_shape[0]),
            self.pack_conv(prefix + "second", output_shape[0], second_size, output_shape[1]),
        )

    def pack_ssm(self, prefix, input_shape, count, width):
        return (
            self.pack_base(0x8026, count * width)
            + self.pack_base_record(2 * count * width)
            + b"".join(
                self.pack_two_axis_map(f"{prefix}{BRANCHES[h]}.projection.", input_shape, (count, width), h == 0)
                for h in range(2)
            )
            + self.pack_conv(prefix + "a", count, width, 2 * width, variables=2)
            + b"".join(
                self.pack_conv(f"{prefix}{BRANCHES[h]}.{name}", count, width, filter_count)
                for name, filter_count in (("b", 1), ("c", count), ("delta", count))
                for h in range(2)
            )
        )

    def pack_chimera(self, prefix, description, input_count):
        input_shape, count, width = (
            (description.units[0], description.windows[0]),
            description.units[1],
            description.windows[1],
        )
        return (
            self.pack_base(0x8027, count * width)
            + self.pack_ssm(prefix + "ssm.0.", input_shape, count, width)
            + self.pack_ssm(prefix + "ssm.1.", input_shape, count, 2 * width)
            + self.pack_conv(prefix + "reduction", count, 2 * width, width)
            + self.pack_two_axis_map(prefix + "residual.", input_shape, (count, width), True)
        )


PACKERS = {
    0x7898: LibrarySerializer.pack_concatenate,
    0x7894: lambda self, prefix, description, _: self.pack_softmax(description.step, description.count),
    0x7890: lambda self, prefix, description, _: (
        self.pack_base(0x7890, description.count) + struct.pack("<d", description.probability)
    ),
    0x7897: LibrarySerializer.pack_multi_model,
    0x7904: LibrarySerializer.pack_cg_conv,
    0x7901: LibrarySerializer.pack_position_code,
    0x7919: LibrarySerializer.pack_learned_position_code,
    0x7921: LibrarySerializer.pack_patching,
    0x7983: lambda self, prefix, description, _: (
        self.pack_base(0x7983, description.count, get_activation(description))
        + struct.pack("<f", abs(description.probability))
    ),
    0x7984: LibrarySerializer.pack_conv_sam,
    0x7926: LibrarySerializer.pack_fredf,
    0x7900: LibrarySerializer.pack_embedding_stack,
    0x7893: LibrarySerializer.pack_lstm,
    0x8047: LibrarySerializer.pack_multi_window_conv,
    **dict.fromkeys([0x7895, 0x7899], LibrarySerializer.pack_quantile_head),
    **dict.fromkeys([0x7889, 0x7896, 0x7931], LibrarySerializer.pack_transformer),
    **dict.fromkeys([0x7903, 0x7909], LibrarySerializer.pack_mh2),
    0x7968: LibrarySerializer.pack_rmat,
    0x7915: lambda self, prefix, description, _: self.pack_node(
        prefix, description.window, description.step, description.count
    ),
    0x7916: LibrarySerializer.pack_conformer,
    0x7922: LibrarySerializer.pack_tide,
    0x7924: LibrarySerializer.pack_fedw,
    0x8026: lambda self, prefix, description, _: self.pack_ssm(
        prefix, (description.units[0], description.windows[0]), description.units[1], description.windows[1]
    ),
    0x8027: LibrarySerializer.pack_chimera,
}
