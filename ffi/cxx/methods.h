// The virtual functions of the classes, for each ABI's tables. Of two overloads, the one with a
// status or with error codes says so in its name.
#pragma once
#include "forward.h"

namespace {

namespace errhandler {
constexpr auto Free = Takes<Errhandler>::address<MPI_Errhandler_free>;
}

namespace op {
constexpr auto Free = Takes<Op>::address<MPI_Op_free>;
constexpr auto Is_commutative = Takes<Op>::first_for<MPI_Op_commutative, bool>;
constexpr auto Reduce_local = Takes<Op, void *, void *, int, Type>::last<MPI_Reduce_local>;
} // namespace op

namespace group {
using Ranks = Takes<Group, int, Ints>;
using Ranges = Takes<Group, int, int (*)[3]>;
constexpr auto Free = Takes<Group>::address<MPI_Group_free>;
constexpr auto Get_size = Takes<Group>::first_for<MPI_Group_size, int>;
constexpr auto Get_rank = Takes<Group>::first_for<MPI_Group_rank, int>;
constexpr auto Incl = Ranks::first_for<MPI_Group_incl, Group>;
constexpr auto Excl = Ranks::first_for<MPI_Group_excl, Group>;
constexpr auto Range_incl = Ranges::first_for<MPI_Group_range_incl, Group>;
constexpr auto Range_excl = Ranges::first_for<MPI_Group_range_excl, Group>;
} // namespace group

namespace info {
constexpr auto Free = Takes<Info>::address<MPI_Info_free>;
constexpr auto Dup = Takes<Info>::first_for<MPI_Info_dup, Info>;
constexpr auto Set = Takes<Info, Text, Text>::first<MPI_Info_set>;
constexpr auto Delete = Takes<Info, Text>::first<MPI_Info_delete>;
constexpr auto Get = Takes<Info, Text, int, char *>::first_for<MPI_Info_get, bool>;
constexpr auto Get_valuelen = Takes<Info, Text, int *>::first_for<MPI_Info_get_valuelen, bool>;
constexpr auto Get_nkeys = Takes<Info>::first_for<MPI_Info_get_nkeys, int>;
constexpr auto Get_nthkey = Takes<Info, int, char *>::first<MPI_Info_get_nthkey>;
} // namespace info

namespace status {
constexpr auto Get_count = Takes<Status, Type>::address_for<MPI_Get_count, int>;
constexpr auto Get_elements = Takes<Status, Type>::address_for<MPI_Get_elements, int>;
constexpr auto Is_cancelled = Takes<Status>::address_for<MPI_Test_cancelled, bool>;
constexpr auto Set_elements = Takes<Status, Type, int>::address<MPI_Status_set_elements>;
constexpr auto Set_cancelled = Takes<Status, bool>::address<MPI_Status_set_cancelled>;
template <int MPI_Status::*field> int get(const Status &self) { return self.handle.*field; }
template <int MPI_Status::*field> void set(Status &self, int value) { self.handle.*field = value; }
constexpr auto Get_source = get<&MPI_Status::MPI_SOURCE>;
constexpr auto Set_source = set<&MPI_Status::MPI_SOURCE>;
constexpr auto Get_tag = get<&MPI_Status::MPI_TAG>;
constexpr auto Set_tag = set<&MPI_Status::MPI_TAG>;
constexpr auto Get_error = get<&MPI_Status::MPI_ERROR>;
constexpr auto Set_error = set<&MPI_Status::MPI_ERROR>;
} // namespace status

namespace request {
bool Test_status(Request &self, Status &status) {
    int is_done = 0;
    check(self, MPI_Test(&self.handle, &is_done, &status.handle));
    return is_done;
}
bool Get_status_status(Request &self, Status &status) {
    int is_done = 0;
    check(self, MPI_Request_get_status(self, &is_done, &status.handle));
    return is_done;
}
constexpr auto Wait_status = Takes<Request>::address_status<MPI_Wait>;
constexpr auto Wait = ignoring_status<Wait_status, Request>;
constexpr auto Test = ignoring_status<Test_status, Request>;
constexpr auto Get_status = ignoring_status<Get_status_status, Request>;
constexpr auto Free = Takes<Request>::address<MPI_Request_free>;
constexpr auto Cancel = Takes<Request>::address<MPI_Cancel>;
constexpr auto Start = Takes<Request>::address<MPI_Start>;
constexpr auto Complete = Takes<Request>::first<MPI_Grequest_complete>;
} // namespace request

namespace datatype {
template <class... A> using With = Takes<Datatype, A...>;
constexpr auto Commit = With<>::address<MPI_Type_commit>;
constexpr auto Free = With<>::address<MPI_Type_free>;
constexpr auto Dup = With<>::first_for<MPI_Type_dup, Datatype>;
constexpr auto Create_contiguous = With<int>::last_for<MPI_Type_contiguous, Datatype>;
constexpr auto Create_vector = With<int, int, int>::last_for<MPI_Type_vector, Datatype>;
constexpr auto Create_hvector = With<int, int, MPI_Aint>::last_for<MPI_Type_create_hvector, Datatype>;
constexpr auto Create_indexed = With<int, Ints, Ints>::last_for<MPI_Type_indexed, Datatype>;
constexpr auto Create_hindexed = With<int, Ints, MPI_Aint *>::last_for<MPI_Type_create_hindexed, Datatype>;
constexpr auto Create_indexed_block = With<int, int, Ints>::last_for<MPI_Type_create_indexed_block, Datatype>;
constexpr auto Create_resized = With<MPI_Aint, MPI_Aint>::first_for<MPI_Type_create_resized, Datatype>;
constexpr auto Create_subarray = With<int, Ints, Ints, Ints, int>::last_for<MPI_Type_create_subarray, Datatype>;
constexpr auto Create_darray =
    With<int, int, int, Ints, Ints, Ints, Ints, int>::last_for<MPI_Type_create_darray, Datatype>;
constexpr auto Get_size = With<>::first_for<MPI_Type_size, int>;
constexpr auto Get_extent = With<MPI_Aint *, MPI_Aint *>::first<MPI_Type_get_extent>;
constexpr auto Get_true_extent = With<MPI_Aint *, MPI_Aint *>::first<MPI_Type_get_true_extent>;
constexpr auto Get_envelope = With<int *, int *, int *, int *>::first<MPI_Type_get_envelope>;
constexpr auto Get_attr = With<int, void *>::first_for<MPI_Type_get_attr, bool>;
constexpr auto Set_attr = With<int, void *>::first<MPI_Type_set_attr>;
constexpr auto Delete_attr = With<int>::first<MPI_Type_delete_attr>;
constexpr auto Get_name = With<char *, int *>::first<MPI_Type_get_name>;
constexpr auto Set_name = With<Text>::first<MPI_Type_set_name>;
constexpr auto Pack_external_size = With<Text, int>::last_for<MPI_Pack_external_size, MPI_Aint>;

void Get_contents(Type self, int max_integers, int max_addresses, int max_datatypes, int *integers,
                  MPI_Aint *addresses, Datatype *datatypes) {
    auto handles = converted<MPI_Datatype>(datatypes, max_datatypes);
    check(self, MPI_Type_get_contents(self, max_integers, max_addresses, max_datatypes, integers,
                                      addresses, handles.get()));
    for (int i = 0; i < max_datatypes; i++) datatypes[i].handle = handles[i];
}
void Pack(Type self, const void *in, int count, void *out, int size, int *position, const Comm &comm) {
    check(comm, MPI_Pack(in, count, self, out, size, position, comm));
}
void Unpack(Type self, const void *in, int size, void *out, int count, int *position, const Comm &comm) {
    check(comm, MPI_Unpack(in, size, position, out, count, self, comm));
}
int Pack_size(Type self, int count, const Comm &comm) {
    int size = 0;
    check(comm, MPI_Pack_size(count, self, comm, &size));
    return size;
}
void Pack_external(Type self, Text form, const void *in, int count, void *out, MPI_Aint size, MPI_Aint *position) {
    check(self, MPI_Pack_external(form, in, count, self, out, size, position));
}
void Unpack_external(Type self, Text form, const void *in, MPI_Aint size, MPI_Aint *position, void *out, int count) {
    check(self, MPI_Unpack_external(form, in, size, position, out, count, self));
}
} // namespace datatype

namespace comm {
template <class... A> using With = Takes<Comm, A...>;
using Message = With<void *, int, Type, int, int>;
constexpr auto Send = Message::last<MPI_Send>;
constexpr auto Bsend = Message::last<MPI_Bsend>;
constexpr auto Ssend = Message::last<MPI_Ssend>;
constexpr auto Rsend = Message::last<MPI_Rsend>;
constexpr auto Isend = Message::last_for<MPI_Isend, Request>;
constexpr auto Ibsend = Message::last_for<MPI_Ibsend, Request>;
constexpr auto Issend = Message::last_for<MPI_Issend, Request>;
constexpr auto Irsend = Message::last_for<MPI_Irsend, Request>;
constexpr auto Irecv = Message::last_for<MPI_Irecv, Request>;
constexpr auto Send_init = Message::last_for<MPI_Send_init, Prequest>;
constexpr auto Bsend_init = Message::last_for<MPI_Bsend_init, Prequest>;
constexpr auto Ssend_init = Message::last_for<MPI_Ssend_init, Prequest>;
constexpr auto Rsend_init = Message::last_for<MPI_Rsend_init, Prequest>;
constexpr auto Recv_init = Message::last_for<MPI_Recv_init, Prequest>;
constexpr auto Recv_status = Message::last_status<MPI_Recv>;
constexpr auto Recv = ignoring_status<Recv_status, Comm, void *, int, Type, int, int>;
constexpr auto Sendrecv_status =
    With<void *, int, Type, int, int, void *, int, Type, int, int>::last_status<MPI_Sendrecv>;
constexpr auto Sendrecv =
    ignoring_status<Sendrecv_status, Comm, void *, int, Type, int, int, void *, int, Type, int, int>;
constexpr auto Sendrecv_replace_status = With<void *, int, Type, int, int, int, int>::last_status<MPI_Sendrecv_replace>;
constexpr auto Sendrecv_replace = ignoring_status<Sendrecv_replace_status, Comm, void *, int, Type, int, int, int, int>;
constexpr auto Probe_status = With<int, int>::last_status<MPI_Probe>;
constexpr auto Probe = ignoring_status<Probe_status, Comm, int, int>;
bool Iprobe_status(const Comm &self, int source, int tag, Status &status) {
    int is_found = 0;
    check(self, MPI_Iprobe(source, tag, self, &is_found, &status.handle));
    return is_found;
}
constexpr auto Iprobe = ignoring_status<Iprobe_status, Comm, int, int>;

using Rooted = With<void *, int, Type, void *, int, Type, int>;
using Exchange = With<void *, int, Type, void *, int, Type>;
using Reduction = With<void *, void *, int, Type, const Op &>;
constexpr auto Barrier = With<>::last<MPI_Barrier>;
constexpr auto Bcast = With<void *, int, Type, int>::last<MPI_Bcast>;
constexpr auto Gather = Rooted::last<MPI_Gather>;
constexpr auto Scatter = Rooted::last<MPI_Scatter>;
constexpr auto Gatherv = With<void *, int, Type, void *, Ints, Ints, Type, int>::last<MPI_Gatherv>;
constexpr auto Scatterv = With<void *, Ints, Ints, Type, void *, int, Type, int>::last<MPI_Scatterv>;
constexpr auto Allgather = Exchange::last<MPI_Allgather>;
constexpr auto Alltoall = Exchange::last<MPI_Alltoall>;
constexpr auto Allgatherv = With<void *, int, Type, void *, Ints, Ints, Type>::last<MPI_Allgatherv>;
constexpr auto Alltoallv = With<void *, Ints, Ints, Type, void *, Ints, Ints, Type>::last<MPI_Alltoallv>;
constexpr auto Reduce = With<void *, void *, int, Type, const Op &, int>::last<MPI_Reduce>;
constexpr auto Allreduce = Reduction::last<MPI_Allreduce>;
constexpr auto Scan = Reduction::last<MPI_Scan>;
constexpr auto Exscan = Reduction::last<MPI_Exscan>;
constexpr auto Reduce_scatter_block = Reduction::last<MPI_Reduce_scatter_block>;
constexpr auto Reduce_scatter = With<void *, void *, Ints, Type, const Op &>::last<MPI_Reduce_scatter>;

constexpr auto Get_size = With<>::first_for<MPI_Comm_size, int>;
constexpr auto Get_rank = With<>::first_for<MPI_Comm_rank, int>;
constexpr auto Get_group = With<>::first_for<MPI_Comm_group, Group>;
constexpr auto Is_inter = With<>::first_for<MPI_Comm_test_inter, bool>;
constexpr auto Get_topology = With<>::first_for<MPI_Topo_test, int>;
constexpr auto Get_remote_size = With<>::first_for<MPI_Comm_remote_size, int>;
constexpr auto Get_remote_group = With<>::first_for<MPI_Comm_remote_group, Group>;
constexpr auto Free = With<>::address<MPI_Comm_free>;
constexpr auto Disconnect = With<>::address<MPI_Comm_disconnect>;
constexpr auto Abort = With<int>::first<MPI_Abort>;
constexpr auto Get_attr = With<int, void *>::first_for<MPI_Comm_get_attr, bool>;
constexpr auto Set_attr = With<int, void *>::first<MPI_Comm_set_attr>;
constexpr auto Delete_attr = With<int>::first<MPI_Comm_delete_attr>;
constexpr auto Get_name = With<char *, int *>::first<MPI_Comm_get_name>;
constexpr auto Set_name = With<Text>::first<MPI_Comm_set_name>;
constexpr auto Get_errhandler = With<>::first_for<MPI_Comm_get_errhandler, Errhandler>;
constexpr auto Set_errhandler = With<const Errhandler &>::first<MPI_Comm_set_errhandler>;

void Alltoallw(const Comm &self, void *out, Ints out_counts, Ints out_places, const Datatype *out_types,
               void *in, Ints in_counts, Ints in_places, const Datatype *in_types) {
    int peers = Is_inter(self) ? Get_remote_size(self) : Get_size(self);
    auto sent = converted<MPI_Datatype>(out_types, out == MPI_IN_PLACE ? 0 : peers);
    auto received = converted<MPI_Datatype>(in_types, peers);
    check(self, MPI_Alltoallw(out, out_counts, out_places, sent.get(), in, in_counts, in_places,
                              received.get(), self));
}

template <class C> C &Clone(const Comm &self) { return *new C(With<>::first_for<MPI_Comm_dup, C>(self)); }
template <class C> constexpr auto Split = With<int, int>::first_for<MPI_Comm_split, C>;
template <class C> constexpr auto Create = With<const Group &>::first_for<MPI_Comm_create, C>;
constexpr auto Merge = With<bool>::first_for<MPI_Intercomm_merge, Intracomm>;
constexpr auto Create_intercomm = With<int, const Comm &, int, int>::first_for<MPI_Intercomm_create, Intercomm>;
constexpr auto Create_graph = With<int, Ints, Ints, bool>::first_for<MPI_Graph_create, Graphcomm>;
constexpr auto Accept = With<Text, const Info &, int>::last_for<MPI_Comm_accept, Intercomm>;
constexpr auto Connect = With<Text, const Info &, int>::last_for<MPI_Comm_connect, Intercomm>;

Cartcomm Create_cart(const Comm &self, int axes, Ints lengths, const bool *are_periodic, bool may_reorder) {
    auto periods = converted<int>(are_periodic, axes);
    return With<int, Ints, Ints, bool>::first_for<MPI_Cart_create, Cartcomm>(self, axes, lengths, periods.get(), may_reorder);
}
} // namespace comm

namespace cart {
using comm::With;
constexpr auto Get_dim = With<>::first_for<MPI_Cartdim_get, int>;
constexpr auto Get_cart_rank = With<Ints>::first_for<MPI_Cart_rank, int>;
constexpr auto Get_coords = With<int, int, int *>::first<MPI_Cart_coords>;
constexpr auto Shift = With<int, int, int *, int *>::first<MPI_Cart_shift>;
void Get_topo(const Comm &self, int axes, int *lengths, bool *are_periodic, int *coordinates) {
    auto periods = std::make_unique<int[]>(std::max(axes, 0));
    check(self, MPI_Cart_get(self, axes, lengths, periods.get(), coordinates));
    std::copy_n(periods.get(), axes, are_periodic);
}
int Map(const Comm &self, int axes, Ints lengths, const bool *are_periodic) {
    auto periods = converted<int>(are_periodic, axes);
    return With<int, Ints, Ints>::first_for<MPI_Cart_map, int>(self, axes, lengths, periods.get());
}
Cartcomm Sub(const Comm &self, const bool *are_kept) {
    return With<Ints>::first_for<MPI_Cart_sub, Cartcomm>(self, converted<int>(are_kept, Get_dim(self)).get());
}
} // namespace cart

namespace graph {
using comm::With;
constexpr auto Get_dims = With<int *, int *>::first<MPI_Graphdims_get>;
constexpr auto Get_topo = With<int, int, int *, int *>::first<MPI_Graph_get>;
constexpr auto Get_neighbors_count = With<int>::first_for<MPI_Graph_neighbors_count, int>;
constexpr auto Get_neighbors = With<int, int, int *>::first<MPI_Graph_neighbors>;
constexpr auto Map = With<int, Ints, Ints>::first_for<MPI_Graph_map, int>;
} // namespace graph

namespace win {
template <class... A> using With = Takes<Win, A...>;
using Transfer = With<void *, int, Type, int, MPI_Aint, int, Type>;
constexpr auto Put = Transfer::last<MPI_Put>;
constexpr auto Get = Transfer::last<MPI_Get>;
constexpr auto Accumulate = With<void *, int, Type, int, MPI_Aint, int, Type, const Op &>::last<MPI_Accumulate>;
constexpr auto Fence = With<int>::last<MPI_Win_fence>;
constexpr auto Start = With<const Group &, int>::last<MPI_Win_start>;
constexpr auto Post = With<const Group &, int>::last<MPI_Win_post>;
constexpr auto Complete = With<>::last<MPI_Win_complete>;
constexpr auto Wait = With<>::last<MPI_Win_wait>;
constexpr auto Test = With<>::last_for<MPI_Win_test, bool>;
constexpr auto Lock = With<int, int, int>::last<MPI_Win_lock>;
constexpr auto Unlock = With<int>::last<MPI_Win_unlock>;
constexpr auto Free = With<>::address<MPI_Win_free>;
constexpr auto Get_group = With<>::first_for<MPI_Win_get_group, Group>;
constexpr auto Get_attr = With<int, void *>::first_for<MPI_Win_get_attr, bool>;
constexpr auto Set_attr = With<int, void *>::first<MPI_Win_set_attr>;
constexpr auto Delete_attr = With<int>::first<MPI_Win_delete_attr>;
constexpr auto Get_name = With<char *, int *>::first<MPI_Win_get_name>;
constexpr auto Set_name = With<Text>::first<MPI_Win_set_name>;
constexpr auto Get_errhandler = With<>::first_for<MPI_Win_get_errhandler, Errhandler>;
constexpr auto Set_errhandler = With<const Errhandler &>::first<MPI_Win_set_errhandler>;
} // namespace win

} // namespace
