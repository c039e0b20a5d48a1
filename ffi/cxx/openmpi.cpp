// libmpi_cxx.so.40, as Open MPI 4 builds it by default: with no exceptions. Its mpi.h makes every C++
// program import a few of these symbols, whether or not it uses the bindings.
#include <cxxabi.h>

#include <cstdio>

#include "callbacks.h"
#include "objects.h"

namespace {

// The C function has called the error handler already.
template <class Self> void check(const Self &, int) {}

namespace win { constexpr auto Call_errhandler = With<int>::first<MPI_Win_call_errhandler>; }

namespace comm {
Intercomm Spawn_codes(const Comm &self, Text command, char **argv, int count, const Info &info, int root, int *codes) {
    Intercomm children = Intercomm::none();
    MPI_Comm_spawn(command, argv, count, info, root, self, &children.handle, codes);
    return children;
}
Intercomm Spawn_multiple_codes(const Comm &self, int programs, char **commands, char ***argvs, Ints counts,
                               const Info *infos, int root, int *codes) {
    Intercomm children = Intercomm::none();
    auto handles = converted<MPI_Info>(infos, Get_rank(self) == root ? programs : 0);
    MPI_Comm_spawn_multiple(programs, commands, argvs, counts, handles.get(), root, self, &children.handle, codes);
    return children;
}
Intercomm Spawn(const Comm &self, Text command, char **argv, int count, const Info &info, int root) {
    return Spawn_codes(self, command, argv, count, info, root, MPI_ERRCODES_IGNORE);
}
Intercomm Spawn_multiple(const Comm &self, int programs, char **commands, char ***argvs, Ints counts,
                         const Info *infos, int root) {
    return Spawn_multiple_codes(self, programs, commands, argvs, counts, infos, root, MPI_ERRCODES_IGNORE);
}
} // namespace comm

} // namespace

namespace MPI {

int mpi_errno = MPI_SUCCESS;

static void keep_error(uintptr_t, int code, uintptr_t) {
    char text[MPI_MAX_ERROR_STRING];
    int len;
    PMPI_Error_string(mpi_errno = code, text, &len);
    std::fprintf(stderr, "ferrule: %s. Open MPI's C++ bindings throw nothing; the code is in MPI::mpi_errno\n", text);
}

OBJECT(Comm_Null, COMM_NULL)
RENAMED(Errhandler, ERRORS_THROW_EXCEPTIONS, (MPI_Errhandler)ferrule_cxx_errhandler(keep_error, 0))
TYPE(REAL2)
extern const char ompi_libcxx_version_string[] = "Ferrule";

void InitializeIntercepts() {}

Comm::Comm() : Comm(MPI_COMM_NULL, Comm_table) {}
Comm::Comm(const Comm_Null &other) : Comm(other.handle, Comm_table) {}
void Datatype::Free() { datatype::Free(*this); }
void Win::Free() { win::Free(*this); }
void File::Close() { MPI_File_close(&handle); }

int Comm::do_create_keyval(MPI_Comm_copy_attr_function *copy_in_c, MPI_Comm_delete_attr_function *delete_in_c,
                           Copy_attr<Comm> *copy, Delete_attr<Comm> *erase, void *state, int &key) {
    return Keyval<Comm>{copy_in_c, delete_in_c, copy, erase, state}.create_by<MPI_Comm_create_keyval>(&key);
}
int Win::do_create_keyval(MPI_Win_copy_attr_function *copy_in_c, MPI_Win_delete_attr_function *delete_in_c,
                          Copy_attr<Win> *copy, Delete_attr<Win> *erase, void *state, int &key) {
    return Keyval<Win>{copy_in_c, delete_in_c, copy, erase, state}.create_by<MPI_Win_create_keyval>(&key);
}
int Datatype::do_create_keyval(MPI_Type_copy_attr_function *copy_in_c, MPI_Type_delete_attr_function *delete_in_c,
                               Copy_attr<Datatype, const void> *copy, Delete_attr<Datatype> *erase, void *state, int &key) {
    Keyval<Datatype, const void> keyval{copy_in_c, delete_in_c, copy, erase, state};
    return keyval.create_by<MPI_Type_create_keyval>(&key);
}

using InC = MPI_Datarep_conversion_function;
using InCxx = void(void *, Datatype &, int, void *, MPI_Offset, void *);
#define REGISTER_DATAREP(Read, Write)                                                                    \
    void Register_datarep(Text name, Read *read, Write *write, void (*extent)(Type, MPI_Aint &, void *), \
                          void *state) {                                                                 \
        register_datarep(name, read, write, extent, state);                                              \
    }
REGISTER_DATAREP(InC, InC) REGISTER_DATAREP(InC, InCxx) REGISTER_DATAREP(InCxx, InC) REGISTER_DATAREP(InCxx, InCxx)

} // namespace MPI

extern "C" {

// A binary creates an operation with this, and then sets its function.
void ompi_mpi_cxx_op_intercept(void *, void *, int *, MPI_Datatype *) {}
void ompi_op_set_cxx_callback(MPI_Op op, User_function *function) { set_function(op, function); }

int ompi_mpi_cxx_grequest_query_fn_intercept(void *state, MPI_Status *status) { return Generalized::on_query(state, status); }
int ompi_mpi_cxx_grequest_free_fn_intercept(void *state) { return Generalized::on_free(state); }
int ompi_mpi_cxx_grequest_cancel_fn_intercept(void *state, int is_complete) { return Generalized::on_cancel(state, is_complete); }

}

#include "openmpi_tables.h"
