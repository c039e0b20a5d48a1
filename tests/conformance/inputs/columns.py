"""Each rank writes every other column of two datasets. usage: columns.py write|check FILE"""

import sys

import h5py
import numpy

SHAPE = (60, 40)
EXPECTED = numpy.arange(SHAPE[0] * SHAPE[1], dtype="i4").reshape(SHAPE)


def check(file: h5py.File) -> None:
    for name in ("independent", "collective"):
        numpy.testing.assert_array_equal(file[name][:], EXPECTED)


def write(path: str) -> None:
    from mpi4py.MPI import COMM_WORLD as world

    ours = numpy.s_[:, world.rank :: world.size]
    with h5py.File(path, "w", driver="mpio", comm=world) as file:
        file.create_dataset("independent", SHAPE, "i4")[ours] = EXPECTED[ours]
        together = file.create_dataset("collective", SHAPE, "i4")
        with together.collective:
            together[ours] = EXPECTED[ours]
    with h5py.File(path, "r", driver="mpio", comm=world) as file:
        check(file)


if sys.argv[1] == "write":
    write(sys.argv[2])
else:
    check(h5py.File(sys.argv[2], "r"))
    print("every column is whole")
