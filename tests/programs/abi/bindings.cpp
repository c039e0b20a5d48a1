// The C++ bindings, built with a vendor's header. Calls go through references, so that they are virtual.
#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(condition) ((condition) ? (void)0 : (std::printf("line %d: " #condition "\n", __LINE__), std::exit(1)))

template <class T> static T &hidden(T &object) {
    T *volatile pointer = &object;
    return *pointer;
}

static int rank, other, deleted, last_error, requests_freed;

static void messages(const MPI::Comm &comm) {
    int out[6] = {rank, 1, 2, 3, 4, 5}, in[6] = {};
    MPI::Datatype every_second = hidden(MPI::INT).Create_vector(3, 1, 2);
    hidden(every_second).Commit();
    CHECK(hidden(every_second).Get_size() == 12 && hidden(every_second).Pack_size(1, comm) >= 12);
    MPI::Status status;
    MPI::Request request = comm.Irecv(in, 6, MPI::INT, MPI::ANY_SOURCE, MPI::ANY_TAG);
    comm.Send(out, 1, every_second, other, 7);
    hidden(request).Wait(status);
    CHECK(in[0] == other && in[2] == 4 && status.Get_tag() == 7 && hidden(status).Get_count(MPI::INT) == 3);
    CHECK(request == MPI::REQUEST_NULL);
    hidden(every_second).Free();
    CHECK(every_second == MPI::DATATYPE_NULL);

    comm.Barrier();
    MPI::Prequest again = comm.Send_init(out, 1, MPI::INT, other, 8);
    hidden(again).Start();
    while (!comm.Iprobe(other, 8)) {}
    comm.Recv(in, 1, MPI::INT, other, 8, status);
    while (!hidden(again).Test()) {}
    hidden(again).Free();
    comm.Sendrecv_replace(in, 1, MPI::INT, other, 9, other, 9);
    CHECK(in[0] == rank && status.Get_source() == other);
}

static void digits(const void *in, void *inout, int count, const MPI::Datatype &type) {
    CHECK(count == 1 && (MPI_Datatype)type == MPI_INT);
    *(int *)inout += 10 * *(const int *)in;
}

static void collectives(const MPI::Intracomm &comm) {
    int mine = rank + 1, all[2], ones[2] = {1, 1}, places[2] = {0, 4}, out[2] = {mine, mine};
    MPI::Op op;
    hidden(op).Init(digits, false);
    comm.Allreduce(MPI::IN_PLACE, &mine, 1, MPI::INT, op);
    CHECK(mine == 12 && !hidden(op).Is_commutative());
    hidden(op).Free();
    comm.Scan(out, &mine, 1, MPI::INT, MPI::SUM);
    CHECK(mine == 1 + 2 * rank);
    MPI::Datatype types[2] = {MPI::INT, MPI::INT};
    comm.Alltoallw(out, ones, places, types, all, ones, places, types);
    CHECK(all[0] == 1 && all[1] == 2);
    bool flag = rank;
    comm.Allreduce(MPI::IN_PLACE, &flag, 1, MPI::BOOL, MPI::LOR);
    CHECK(flag);
}

static int copy(const MPI::Comm &comm, int, void *state, void *in, void *out, bool &flag) {
    CHECK(dynamic_cast<const MPI::Cartcomm *>(&comm) && state == &deleted);
    *(void **)out = in;
    flag = true;
    return MPI::SUCCESS;
}

static int erase(MPI::Comm &comm, int, void *, void *state) {
    *(int *)state += comm.Get_size();
    return MPI::SUCCESS;
}

static void communicators(const MPI::Intracomm &world) {
    int lengths[2] = {2, 1}, coordinates[2];
    bool periods[2] = {true, false}, got[2] = {};
    MPI::Cartcomm grid = world.Create_cart(2, lengths, periods, false);
    int key = MPI::Comm::Create_keyval(copy, erase, &deleted);
    hidden(grid).Set_attr(key, &rank);
    MPI::Comm &clone = hidden<MPI::Comm>(grid).Clone();
    dynamic_cast<MPI::Cartcomm &>(clone).Get_topo(2, lengths, got, coordinates);
    void *value;
    CHECK(got[0] && !got[1] && coordinates[0] == rank && clone.Get_attr(key, &value) && value == &rank);
    clone.Free();
    delete &clone;
    hidden(grid).Free();
    CHECK(deleted == 4 && grid == MPI::COMM_NULL);

    MPI::Intracomm alone = world.Split(rank, 0);
    MPI::Intercomm both = hidden(alone).Create_intercomm(0, world, other, 1);
    CHECK(hidden(both).Is_inter() && hidden(both).Get_remote_size() == 1);
    MPI::Intracomm merged = hidden(both).Merge(rank == 0);
    MPI::Group group = hidden(merged).Get_group();
    CHECK(hidden(group).Get_rank() == other && MPI::Comm::Get_parent() == MPI::COMM_NULL);
}

static void windows_and_files(const MPI::Intracomm &world) {
    int cell = 0, mine = rank + 5, got = 0;
    MPI::Win window = MPI::Win::Create(&cell, 4, 4, MPI::INFO_NULL, world);
    hidden(window).Fence(0);
    hidden(window).Accumulate(&mine, 1, MPI::INT, other, 0, 1, MPI::INT, MPI::SUM);
    hidden(window).Fence(0);
    hidden(window).Free();
    CHECK(cell == other + 5);

    int mode = MPI::MODE_CREATE | MPI::MODE_RDWR | MPI::MODE_DELETE_ON_CLOSE;
    MPI::File file = MPI::File::Open(world, "cells", mode, MPI::INFO_NULL);
    hidden(file).Set_view(0, MPI::INT, MPI::INT, "native", MPI::INFO_NULL);
    hidden(file).Write_ordered(&mine, 1, MPI::INT);
    MPI::Status status;
    hidden(file).Read_at_all(other, &got, 1, MPI::INT, status);
    CHECK(got == other + 5 && hidden(file).Get_size() == 8 && status.Get_count(MPI::INT) == 1);
    hidden(file).Close();
}

static void on_error(MPI::Comm &comm, int *code, ...) { last_error = comm.Get_size() == 2 ? *code : 0; }

static void errors(MPI::Intracomm &world) {
    world.Set_errhandler(MPI::Comm::Create_errhandler(on_error));
    world.Send(&rank, 1, MPI::INT, 99, 0);
    CHECK(MPI::Get_error_class(last_error) == MPI::ERR_RANK);

    world.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    try {
        world.Send(&rank, 1, MPI::INT, 0, -5);
#ifdef OPEN_MPI
        last_error = MPI::mpi_errno;
#endif
    } catch (MPI::Exception &error) {
        CHECK(std::strstr(error.Get_error_string(), "tag"));
        last_error = error.Get_error_code();
    }
    CHECK(last_error == MPI::ERR_TAG);
}

static void generalized_request() {
    auto query = [](void *, MPI::Status &status) { return status.Set_elements(MPI::BYTE, 3), status.Set_cancelled(false), 0; };
    auto free = [](void *count) { return ++*(int *)count, 0; };
    MPI::Grequest request = MPI::Grequest().Start(query, free, [](void *, bool) { return 0; }, &requests_freed);
    MPI::Status status;
    hidden(request).Complete();
    hidden(request).Wait(status);
    CHECK(status.Get_count(MPI::BYTE) == 3 && requests_freed == 1);
}

int main(int argc, char **argv) {
    CHECK(MPI::Init_thread(argc, argv, MPI::THREAD_FUNNELED) >= MPI::THREAD_FUNNELED);
    MPI::Intracomm &world = hidden(MPI::COMM_WORLD);
    rank = world.Get_rank(), other = 1 - rank;
    messages(world);
    collectives(world);
    communicators(world);
    windows_and_files(world);
    generalized_request();
    errors(world);
    MPI::Finalize();
    if (rank == 0 && MPI::Is_finalized()) std::puts("the bindings work");
}
