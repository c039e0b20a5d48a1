// The order of the virtual functions in MPICH's ABI, which Intel MPI and MVAPICH share.

#define COMM(clone) \
    F(comm::Get_group), F(comm::Get_rank), F(comm::Bsend_init), F(comm::Ssend_init), F(comm::Is_inter), \
    F(comm::Rsend_init), F(comm::Ibsend), F(comm::Abort), F(comm::Free), F(comm::Send_init), \
    F(comm::Recv_status), F(comm::Recv), F(comm::Sendrecv_status), F(comm::Sendrecv), \
    F(comm::Sendrecv_replace_status), F(comm::Sendrecv_replace), F(comm::Get_topology), F(comm::Isend), \
    F(comm::Probe_status), F(comm::Probe), F(comm::Get_size), F(comm::Issend), F(comm::Set_errhandler), \
    F(comm::Send), F(comm::Irsend), F(comm::Ssend), F(comm::Recv_init), F(comm::Iprobe_status), F(comm::Iprobe), \
    F(comm::Bsend), F(comm::Irecv), F(comm::Get_errhandler), F(comm::Rsend), F(comm::Gatherv), \
    F(comm::Disconnect), F(comm::Allreduce), F(comm::Alltoallw), F(comm::Alltoall), F(comm::Get_attr), \
    F(comm::Barrier), F(comm::Bcast), F(comm::Set_attr), F(comm::Set_name), F(comm::Alltoallv), \
    F(comm::Reduce_scatter), F(comm::Scatter), F(comm::Gather), F(comm::Reduce), F(comm::Allgather), \
    F(comm::Delete_attr), F(comm::Scatterv), F(comm::Get_name), F(comm::Allgatherv), F(clone), \
    F(comm::Call_errhandler), F(comm::Reduce_scatter_block),

#define INTRACOMM(clone) COMM(clone) \
    F(comm::Create_intercomm), F(comm::Split<Intracomm>), F(comm::Create_graph), F(comm::Create_cart), \
    F(comm::Create<Intracomm>), F(comm::Scan), F(comm::Exscan), F(comm::Accept), F(comm::Connect),

#define REQUEST \
    F(request::Free), F(request::Wait_status), F(request::Wait), F(request::Test_status), F(request::Test), \
    F(request::Cancel), F(request::Get_status_status), F(request::Get_status),

TABLE(Comm) COMM(__cxxabiv1::__cxa_pure_virtual)};
TABLE(Nullcomm) COMM(comm::Clone<Nullcomm>)};
TABLE(Intracomm) INTRACOMM(comm::Clone<Intracomm>)};
TABLE(Intercomm) COMM(comm::Clone<Intercomm>)
    F(comm::Merge), F(comm::Get_remote_group), F(comm::Get_remote_size), F(comm::Split<Intercomm>),
};
TABLE(Cartcomm) INTRACOMM(comm::Clone<Cartcomm>)
    F(cart::Get_coords), F(cart::Get_cart_rank), F(cart::Get_dim), F(cart::Get_topo), F(cart::Map),
    F(cart::Sub), F(cart::Shift),
};
TABLE(Graphcomm) INTRACOMM(comm::Clone<Graphcomm>)
    F(graph::Get_dims), F(graph::Get_topo), F(graph::Map), F(graph::Get_neighbors),
    F(graph::Get_neighbors_count),
};
TABLE(Request) REQUEST};
TABLE(Prequest) REQUEST F(request::Start)};
TABLE(Grequest) REQUEST F(request::Complete)};
TABLE(Status)
    F(status::Is_cancelled), F(status::Get_elements), F(status::Get_count), F(status::Set_cancelled),
    F(status::Set_elements),
};
TABLE(Datatype)
    F(datatype::Commit), F(datatype::Free), F(datatype::Create_indexed), F(datatype::Create_contiguous),
    F(datatype::Create_vector), F(datatype::Pack_size), F(datatype::Pack), F(datatype::Get_size),
    F(datatype::Get_envelope), F(datatype::Create_hvector), F(datatype::Create_resized),
    F(datatype::Create_indexed_block), F(datatype::Pack_external_size), F(datatype::Create_hindexed),
    F(datatype::Get_attr), F(datatype::Get_true_extent), F(datatype::Create_darray), F(datatype::Get_contents),
    F(datatype::Set_attr), F(datatype::Set_name), F(datatype::Create_subarray), F(datatype::Unpack_external),
    F(datatype::Pack_external), F(datatype::Get_extent), F(datatype::Delete_attr), F(datatype::Get_name),
};
TABLE(Op) F(op::Free), F(op::Is_commutative), F(op::Reduce_local)};
TABLE(Group)
    F(group::Excl), F(group::Get_rank), F(group::Free), F(group::Range_excl), F(group::Range_incl),
    F(group::Incl), F(group::Get_size),
};
TABLE(Info)
    F(info::Delete), F(info::Get_nthkey), F(info::Free), F(info::Set), F(info::Get_valuelen), F(info::Get),
    F(info::Get_nkeys),
};
TABLE(Errhandler) F(errhandler::Free)};
TABLE(Win)
    F(win::Get_group), F(win::Fence), F(win::Start), F(win::Free), F(win::Put), F(win::Wait), F(win::Test),
    F(win::Get), F(win::Get_attr), F(win::Set_attr), F(win::Complete), F(win::Set_errhandler), F(win::Set_name),
    F(win::Accumulate), F(win::Post), F(win::Unlock), F(win::Delete_attr), F(win::Lock), F(win::Get_errhandler),
    F(win::Get_name), F(win::Call_errhandler),
};
TABLE(File)
    F(file::Get_type_extent), F(file::Read_ordered_end_status), F(file::Read_ordered_end), F(file::Seek_shared),
    F(file::Read_ordered_status), F(file::Read_ordered), F(file::Iread_shared), F(file::Get_info),
    F(file::Write_ordered_begin), F(file::Set_info), F(file::Write_ordered_status), F(file::Write_ordered),
    F(file::Sync), F(file::Read_status), F(file::Read), F(file::Write_all_status), F(file::Write_all),
    F(file::Get_size), F(file::Write_all_end_status), F(file::Write_all_end), F(file::Read_ordered_begin),
    F(file::Iread_at), F(file::Write_at_all_end_status), F(file::Write_at_all_end),
    F(file::Get_position_shared), F(file::Write_shared_status), F(file::Write_shared), F(file::Iwrite_at),
    F(file::Get_view), F(file::Write_all_begin), F(file::Read_all_end_status), F(file::Read_all_end),
    F(file::Get_byte_offset), F(file::Iread), F(file::Read_at_all_end_status), F(file::Read_at_all_end),
    F(file::Write_at_status), F(file::Write_at), F(file::Write_at_all_begin), F(file::Get_errhandler),
    F(file::Get_amode), F(file::Set_atomicity), F(file::Get_group), F(file::Get_position), F(file::Seek),
    F(file::Read_all_begin), F(file::Read_at_all_begin), F(file::Read_all_status), F(file::Read_all),
    F(file::Preallocate), F(file::Read_at_all_status), F(file::Read_at_all), F(file::Read_shared_status),
    F(file::Read_shared), F(file::Iwrite), F(file::Iwrite_shared), F(file::Set_errhandler),
    F(file::Write_at_all_status), F(file::Write_at_all), F(file::Set_size), F(file::Set_view),
    F(file::Read_at_status), F(file::Read_at), F(file::Close), F(file::Write_ordered_end_status),
    F(file::Write_ordered_end), F(file::Write_status), F(file::Write), F(file::Get_atomicity),
    F(file::Call_errhandler),
};
TABLE(Exception)};
