"""Parameters that are one array in the original and several on the device."""

from neuronet.engine.weights import Parameter
from neuronet.ops.dense import Matrix


def bind_part[Part: Parameter](part: Part, parent: Parameter, offset: int) -> Part:
    """Make `part` a view of the device storage of `parent`, from the word `offset` on."""
    part.view, part.owner = parent.view.get_slice(offset, part.count_words(parent.owner.device)), parent.owner
    return part


class StackedMatrix(Matrix):
    """(count * outputs, inputs + 1): `count` affine maps of one input, such as those of queries, keys and values.

    On the device they are separate matrices, so that no kernel has to split their outputs.
    """

    def __init__(self, inputs: int, outputs: int, count: int) -> None:
        super().__init__(inputs, outputs, variables=count)
        self.shape = count * outputs, inputs + 1

    def get_submatrix(self, index: int) -> Matrix:
        matrix = Matrix(self.inputs, self.outputs)
        return bind_part(matrix, self, index * matrix.count_words(self.owner.device))
