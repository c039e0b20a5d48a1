/* Grids and graphs on five ranks. */
#include "check.h"

static int me, all;

static int kind_of(MPI_Comm comm) {
    int kind;
    MPI_Topo_test(comm, &kind);
    return kind;
}

static void grid(void) {
    int dims[2] = {0, 0}, periods[2] = {0, 1}, coords[2], source, dest;
    MPI_Comm cart, copy, row;
    MPI_Dims_create(4, 2, dims);
    MPI_Cart_create(MPI_COMM_WORLD, 2, dims, periods, 1, &cart);
    CHECK_EQ(cart == MPI_COMM_NULL, me == 4);
    if (cart == MPI_COMM_NULL) return;

    MPI_Comm_dup(cart, &copy);
    MPI_Cart_get(copy, 2, dims, periods, coords);
    CHECK(dims[0] == 2 && !periods[0] && periods[1] && coords[0] == me / 2 && coords[1] == me % 2);
    MPI_Cart_shift(cart, 0, 1, &source, &dest);
    CHECK_EQ(source, me < 2 ? MPI_PROC_NULL : me - 2);
    CHECK_EQ(dest, me < 2 ? me + 2 : MPI_PROC_NULL);
    MPI_Cart_sub(cart, (int[]){0, 1}, &row);
    CHECK_EQ(kind_of(row), MPI_CART);
    CHECK_EQ(sum_over(row, me), me < 2 ? 1 : 5);
    CHECK_CLASS(MPI_Cart_rank(cart, (int[]){2, 0}, &dest), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Graph_neighbors_count(cart, 0, &dest), MPI_ERR_TOPOLOGY);
}

static void graph(void) {
    MPI_Comm path;
    int count, neighbours[2];
    MPI_Graph_create(MPI_COMM_WORLD, 3, (int[]){1, 3, 4}, (int[]){1, 2, 0, 1}, 0, &path);
    CHECK_EQ(path == MPI_COMM_NULL, me >= 3);
    if (path == MPI_COMM_NULL) return;
    MPI_Graph_neighbors_count(path, 1, &count);
    MPI_Graph_neighbors(path, 1, 2, neighbours);
    CHECK(count == 2 && neighbours[0] == 2 && neighbours[1] == 0);
}

/* Each rank describes the edge of a ring that leaves its successor. */
static void distributed_ring(void) {
    MPI_Comm ring;
    int from = (me + 1) % all, to = (me + 2) % all, weight = 10 * from;
    int in, out, weighted, in_weight, out_weight;
    MPI_Dist_graph_create(MPI_COMM_WORLD, 1, &from, (int[]){1}, &to, &weight, MPI_INFO_NULL, 0, &ring);
    MPI_Dist_graph_neighbors_count(ring, &in, &out, &weighted);
    CHECK(in == 1 && out == 1 && weighted);
    MPI_Dist_graph_neighbors(ring, 1, &in, &in_weight, 1, &out, &out_weight);
    CHECK(in == (me + all - 1) % all && in_weight == 10 * in && out == from && out_weight == 10 * me);

    MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, &in, MPI_UNWEIGHTED, 1, &out, MPI_UNWEIGHTED,
                                   MPI_INFO_NULL, 0, &ring);
    CHECK_EQ(kind_of(ring), MPI_DIST_GRAPH);
    MPI_Dist_graph_neighbors_count(ring, &in, &out, &weighted);
    CHECK(!weighted);
}

int main(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    me = rank_in(MPI_COMM_WORLD);
    all = size_of(MPI_COMM_WORLD);
    CHECK_EQ(kind_of(MPI_COMM_WORLD), MPI_UNDEFINED);
    grid();
    graph();
    distributed_ring();
    return MPI_Finalize();
}
