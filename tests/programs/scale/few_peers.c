/* The v forms on short blocks, and a distributed graph, leave each rank with few connections. */
#include "check.h"

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm world = MPI_COMM_WORLD, ring;
    int me = rank_in(world), size = size_of(world), before = open_descriptors(), root = size / 3;
    int counts[size], places[size];
    long out[size], in[size], mine = me;
    for (int rank = 0; rank < size; rank++) counts[rank] = 1, places[rank] = rank, out[rank] = me * size + rank;

    MPI_Gatherv(&mine, 1, MPI_LONG, in, counts, places, MPI_LONG, root, world);
    for (int rank = 0; rank < size && me == root; rank++) CHECK_EQ(in[rank], rank);
    MPI_Scatterv(out, counts, places, MPI_LONG, &mine, 1, MPI_LONG, root, world);
    CHECK_EQ(mine, root * size + me);
    MPI_Alltoallv(out, counts, places, MPI_LONG, in, counts, places, MPI_LONG, world);
    for (int rank = 0; rank < size; rank++) CHECK_EQ(in[rank], rank * size + me);

    /* Each rank gives the edge of a distant one. */
    int source = (me + root) % size, next = (source + 1) % size, one = 1, from, to;
    MPI_Dist_graph_create(world, 1, &source, &one, &next, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &ring);
    MPI_Dist_graph_neighbors(ring, 1, &from, MPI_UNWEIGHTED, 1, &to, MPI_UNWEIGHTED);
    CHECK(from == (me + size - 1) % size && to == (me + 1) % size);
    CHECK(open_descriptors() - before < size / 2);
    MPI_Finalize();
}
