/* Every communicator constructor, on four ranks or more. */
#include "check.h"

#include <pthread.h>

static int me, all;

/* Checks that `comm` has `size` ranks and carries messages, and frees it. */
static void use(MPI_Comm comm, int rank, int size) {
    CHECK_EQ(rank_in(comm), rank);
    CHECK_EQ(size_of(comm), size);
    CHECK_EQ(sum_over(comm, rank), size * (size - 1) / 2);
    MPI_Comm_free(&comm);
    CHECK(comm == MPI_COMM_NULL);
}

static int likeness(MPI_Comm a, MPI_Comm b) {
    int result;
    MPI_Comm_compare(a, b, &result);
    return result;
}

/* The world's ranks of one parity. */
static MPI_Group half(int parity) {
    MPI_Group world, group;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_range_incl(world, 1, (int[][3]){{parity, all - 1, 2}}, &group);
    MPI_Group_free(&world);
    return group;
}

static int half_size(int parity) { return (all + 1 - parity) / 2; }

static void duplicates(void) {
    MPI_Comm copies[3];
    MPI_Request requests[2];
    MPI_Comm_idup(MPI_COMM_WORLD, &copies[0], &requests[0]);
    MPI_Comm_idup(MPI_COMM_WORLD, &copies[1], &requests[1]);
    MPI_Comm_dup(MPI_COMM_WORLD, &copies[2]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < 3; i++) {
        CHECK_EQ(likeness(copies[i], MPI_COMM_WORLD), MPI_CONGRUENT);
        use(copies[i], me, all);
    }
}

static void subsets(void) {
    MPI_Comm comm;
    MPI_Comm_split(MPI_COMM_WORLD, 7, -me, &comm);
    CHECK_EQ(likeness(comm, MPI_COMM_WORLD), MPI_SIMILAR);
    use(comm, all - 1 - me, all);

    MPI_Comm_split(MPI_COMM_WORLD, me ? 0 : MPI_UNDEFINED, 0, &comm);
    if (me) use(comm, me - 1, all - 1);
    else CHECK(comm == MPI_COMM_NULL);

    MPI_Group mine = half(me % 2);
    MPI_Comm_create(MPI_COMM_WORLD, mine, &comm);
    use(comm, me / 2, half_size(me % 2));
    MPI_Comm_create_group(MPI_COMM_WORLD, mine, 5, &comm);
    use(comm, me / 2, half_size(me % 2));
    MPI_Group_free(&mine);
}

static void by_hardware(void) {
    MPI_Comm comm;
    MPI_Info info;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm);
    use(comm, me, all);

    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_hw_resource_type", "hwloc://Machine");
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, info, &comm);
    use(comm, me, all);
    MPI_Info_set(info, "mpi_hw_resource_type", "abacus");
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, info, &comm);
    CHECK(comm == MPI_COMM_NULL);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_UNGUIDED, 0, info, &comm);
    if (comm != MPI_COMM_NULL) {
        CHECK(size_of(comm) < all);
        MPI_Comm_free(&comm);
    }
    MPI_Info_free(&info);

    char bound[8];
    int len = sizeof bound, found;
    MPI_Get_hw_resource_info(&info);
    MPI_Info_get_string(info, "hwloc://Machine", &len, bound, &found);
    CHECK(found && !strcmp(bound, "true"));
    MPI_Info_free(&info);
}

static void intercommunicators(void) {
    int side = me % 2, others = half_size(!side);
    MPI_Comm own, inter, made;
    MPI_Comm_split(MPI_COMM_WORLD, side, 0, &own);
    MPI_Intercomm_create(own, 0, MPI_COMM_WORLD, !side, 9, &inter);
    CHECK_EQ(sum_over(inter, 1), others);

    MPI_Request request;
    MPI_Comm_idup(inter, &made, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(likeness(made, inter), MPI_CONGRUENT);
    CHECK_EQ(sum_over(made, 1), others);
    MPI_Comm_free(&made);

    MPI_Comm_split(inter, me / 2, 0, &made);
    if (me / 2 < others) {
        CHECK_EQ(sum_over(made, me), me ^ 1);
        MPI_Comm_free(&made);
    }
    CHECK(made == MPI_COMM_NULL);

    MPI_Intercomm_merge(inter, !side, &made);
    use(made, me / 2 + (side ? 0 : others), all);

    MPI_Group ours = half(side), theirs = half(!side);
    MPI_Intercomm_create_from_groups(ours, 1, theirs, 1, "halves", MPI_INFO_NULL, MPI_ERRORS_RETURN,
                                     &made);
    CHECK_EQ(likeness(made, inter), MPI_CONGRUENT);
    CHECK_EQ(sum_over(made, 1), others);
    MPI_Comm_free(&made);
}

static void *create_with_tag(void *tag) {
    MPI_Group world;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    for (int round = 0; round < 10; round++) {
        MPI_Comm comm;
        MPI_Comm_create_group(MPI_COMM_WORLD, world, *(int *)tag, &comm);
        CHECK_EQ(sum_over(comm, *(int *)tag), all * *(int *)tag);
        MPI_Comm_free(&comm);
    }
    MPI_Group_free(&world);
    return NULL;
}

static void threads_at_once(void) {
    pthread_t threads[3];
    int tags[] = {1, 2, 3};
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, create_with_tag, &tags[i]);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}

static void bad_arguments(void) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm comm = MPI_COMM_WORLD;
    MPI_Group evens = half(0), group;
    CHECK_CLASS(MPI_Comm_free(&comm), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Intercomm_merge(MPI_COMM_WORLD, 0, &comm), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Comm_split(MPI_COMM_WORLD, -7, 0, &comm), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Comm_create(MPI_COMM_SELF, evens, &comm), MPI_ERR_GROUP);
    CHECK_CLASS(MPI_Group_incl(evens, 2, (int[]){1, 1}, &group), MPI_ERR_RANK);
    /* Only the leader can see these, but all must hear of them. */
    CHECK_CLASS(MPI_Intercomm_create(MPI_COMM_WORLD, 0, MPI_COMM_WORLD, all, 0, &comm), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Intercomm_create(MPI_COMM_WORLD, 0, MPI_COMM_NULL, 0, 0, &comm), MPI_ERR_COMM);

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm stale = comm;
    MPI_Comm_free(&comm);
    CHECK_CLASS(MPI_Comm_dup(stale, &comm), MPI_ERR_COMM);
}

int main(void) {
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    me = rank_in(MPI_COMM_WORLD);
    all = size_of(MPI_COMM_WORLD);
    duplicates();
    subsets();
    by_hardware();
    intercommunicators();
    threads_at_once();
    bad_arguments();
    return MPI_Finalize();
}
