// The order of the virtual functions in the ABI of Open MPI 4.

#define COMM(clone) \
    F(comm::Send), F(comm::Recv_status), F(comm::Recv), F(comm::Bsend), F(comm::Ssend), F(comm::Rsend), \
    F(comm::Isend), F(comm::Ibsend), F(comm::Issend), F(comm::Irsend), F(comm::Irecv), F(comm::Iprobe_status), \
    F(comm::Iprobe), F(comm::Probe_status), F(comm::Probe), F(comm::Send_init), F(comm::Bsend_init), \
    F(comm::Ssend_init), F(comm::Rsend_init), F(comm::Recv_init), F(comm::Sendrecv_status), F(comm::Sendrecv), \
    F(comm::Sendrecv_replace_status), F(comm::Sendrecv_replace), F(comm::Get_group), F(comm::Get_size), \
    F(comm::Get_rank), F(clone), F(comm::Free), F(comm::Is_inter), F(comm::Barrier), F(comm::Bcast), \
    F(comm::Gather), F(comm::Gatherv), F(comm::Scatter), F(comm::Scatterv), F(comm::Allgather), \
    F(comm::Allgatherv), F(comm::Alltoall), F(comm::Alltoallv), F(comm::Alltoallw), F(comm::Reduce), \
    F(comm::Allreduce), F(comm::Reduce_scatter), F(comm::Disconnect), F(comm::Get_name), F(comm::Set_name), \
    F(comm::Get_topology), F(comm::Abort), F(comm::Set_errhandler), F(comm::Get_errhandler), F(comm::Set_attr), \
    F(comm::Get_attr), F(comm::Delete_attr),

#define INTRACOMM(clone) COMM(clone) \
    F(comm::Scan), F(comm::Exscan), F(comm::Create<Intracomm>), F(comm::Split<Intracomm>), \
    F(comm::Create_intercomm), F(comm::Create_cart), F(comm::Create_graph), F(comm::Accept), F(comm::Connect), \
    F(comm::Spawn), F(comm::Spawn_codes), F(comm::Spawn_multiple), F(comm::Spawn_multiple_codes),

#define REQUEST \
    F(request::Wait_status), F(request::Wait), F(request::Test_status), F(request::Test), F(request::Free), \
    F(request::Cancel), F(request::Get_status_status), F(request::Get_status),

TABLE(Comm) COMM(__cxxabiv1::__cxa_pure_virtual)};
TABLE(Comm_Null)};
TABLE(Intracomm) INTRACOMM(comm::Clone<Intracomm>)};
TABLE(Intercomm) COMM(comm::Clone<Intercomm>)
    F(comm::Get_remote_size), F(comm::Get_remote_group), F(comm::Merge), F(comm::Create<Intercomm>),
    F(comm::Split<Intercomm>),
};
TABLE(Cartcomm) INTRACOMM(comm::Clone<Cartcomm>)
    F(cart::Get_dim), F(cart::Get_topo), F(cart::Get_cart_rank), F(cart::Get_coords), F(cart::Shift),
    F(cart::Sub), F(cart::Map),
};
TABLE(Graphcomm) INTRACOMM(comm::Clone<Graphcomm>)
    F(graph::Get_dims), F(graph::Get_topo), F(graph::Get_neighbors_count), F(graph::Get_neighbors),
    F(graph::Map),
};
TABLE(Request) REQUEST};
TABLE(Prequest) REQUEST F(request::Start)};
TABLE(Grequest) REQUEST F(request::Complete)};
TABLE(Status)
    F(status::Get_count), F(status::Is_cancelled), F(status::Get_elements), F(status::Get_source),
    F(status::Set_source), F(status::Get_tag), F(status::Set_tag), F(status::Get_error), F(status::Set_error),
    F(status::Set_elements), F(status::Set_cancelled),
};
TABLE(Datatype)
    F(datatype::Create_contiguous), F(datatype::Create_vector), F(datatype::Create_indexed),
    F(datatype::Create_hindexed), F(datatype::Create_hvector), F(datatype::Create_indexed_block),
    F(datatype::Create_resized), F(datatype::Get_size), F(datatype::Get_extent), F(datatype::Get_true_extent),
    F(datatype::Commit), F(datatype::Free), F(datatype::Pack), F(datatype::Unpack), F(datatype::Pack_size),
    F(datatype::Pack_external), F(datatype::Pack_external_size), F(datatype::Unpack_external),
    F(datatype::Create_subarray), F(datatype::Create_darray), F(datatype::Dup), F(datatype::Delete_attr),
    F(datatype::Get_attr), F(datatype::Get_contents), F(datatype::Get_envelope), F(datatype::Get_name),
    F(datatype::Set_attr), F(datatype::Set_name),
};
TABLE(Op) F(init_op), F(op::Free), F(op::Reduce_local), F(op::Is_commutative)};
TABLE(Group)
    F(group::Get_size), F(group::Get_rank), F(group::Incl), F(group::Excl), F(group::Range_incl),
    F(group::Range_excl), F(group::Free),
};
TABLE(Info)
    F(info::Delete), F(info::Dup), F(info::Free), F(info::Get), F(info::Get_nkeys), F(info::Get_nthkey),
    F(info::Get_valuelen), F(info::Set),
};
TABLE(Errhandler) F(errhandler::Free)};
TABLE(Win)
    F(win::Set_errhandler), F(win::Get_errhandler), F(win::Accumulate), F(win::Complete), F(win::Fence),
    F(win::Free), F(win::Get), F(win::Get_group), F(win::Lock), F(win::Post), F(win::Put), F(win::Start),
    F(win::Test), F(win::Unlock), F(win::Wait), F(win::Call_errhandler), F(win::Delete_attr), F(win::Get_name),
    F(win::Set_attr), F(win::Set_name),
};
TABLE(File)};
