// libmpicxx.so.12. A binary's inline methods pass each error to Call_errhandler, which throws it if
// the object's handler is ERRORS_THROW_EXCEPTIONS. So no exception passes through the C library.
#include <cxxabi.h>

#include "callbacks.h"
#include "file_methods.h"
#include "objects.h"

#undef SEEK_SET
#undef SEEK_CUR
#undef SEEK_END

#define NUMBER(name) extern const int name = MPI_##name;

namespace MPI {

DECLARE_TABLE(Exception, 9)
DECLARE_TABLE(Nullcomm, 8)

struct Exception {
    const Slot *methods = Exception_table + 2;
    int code;
    char message[MPI_MAX_ERROR_STRING];
};

struct Nullcomm : Comm { DERIVED(Nullcomm, Comm, MPI_COMM_NULL) };

OBJECT(Nullcomm, COMM_NULL)
RENAMED(Errhandler, ERRORS_THROW_EXCEPTIONS, ferrule_cxx_errhandler([](uintptr_t, int, uintptr_t) {}, 0))
TYPE(LB) TYPE(UB) TYPE(INTEGER8) TYPE(INTEGER16) TYPE(REAL16) TYPE(COMPLEX8) TYPE(COMPLEX16) TYPE(COMPLEX32)

extern const MPI_Offset DISPLACEMENT_CURRENT = MPI_DISPLACEMENT_CURRENT;
NUMBER(ANY_SOURCE) NUMBER(ANY_TAG) NUMBER(APPNUM) NUMBER(BSEND_OVERHEAD) NUMBER(CART)
NUMBER(COMBINER_CONTIGUOUS) NUMBER(COMBINER_DARRAY) NUMBER(COMBINER_DUP) NUMBER(COMBINER_F90_COMPLEX)
NUMBER(COMBINER_F90_INTEGER) NUMBER(COMBINER_F90_REAL) NUMBER(COMBINER_HINDEXED) NUMBER(COMBINER_HINDEXED_BLOCK)
NUMBER(COMBINER_HINDEXED_INTEGER) NUMBER(COMBINER_HVECTOR) NUMBER(COMBINER_HVECTOR_INTEGER)
NUMBER(COMBINER_INDEXED) NUMBER(COMBINER_INDEXED_BLOCK) NUMBER(COMBINER_NAMED) NUMBER(COMBINER_RESIZED)
NUMBER(COMBINER_STRUCT) NUMBER(COMBINER_STRUCT_INTEGER) NUMBER(COMBINER_SUBARRAY) NUMBER(COMBINER_VECTOR)
NUMBER(COMM_TYPE_SHARED) NUMBER(CONGRUENT) NUMBER(DISTRIBUTE_BLOCK) NUMBER(DISTRIBUTE_CYCLIC)
NUMBER(DISTRIBUTE_DFLT_DARG) NUMBER(DISTRIBUTE_NONE) NUMBER(ERR_ACCESS) NUMBER(ERR_AMODE) NUMBER(ERR_ARG)
NUMBER(ERR_ASSERT) NUMBER(ERR_BAD_FILE) NUMBER(ERR_BASE) NUMBER(ERR_BUFFER) NUMBER(ERR_COMM)
NUMBER(ERR_CONVERSION) NUMBER(ERR_COUNT) NUMBER(ERR_DIMS) NUMBER(ERR_DISP) NUMBER(ERR_DUP_DATAREP)
NUMBER(ERR_FILE) NUMBER(ERR_FILE_EXISTS) NUMBER(ERR_FILE_IN_USE) NUMBER(ERR_GROUP) NUMBER(ERR_INFO)
NUMBER(ERR_INFO_KEY) NUMBER(ERR_INFO_NOKEY) NUMBER(ERR_INFO_VALUE) NUMBER(ERR_INTERN) NUMBER(ERR_IN_STATUS)
NUMBER(ERR_IO) NUMBER(ERR_KEYVAL) NUMBER(ERR_LASTCODE) NUMBER(ERR_LOCKTYPE) NUMBER(ERR_NAME)
NUMBER(ERR_NOT_SAME) NUMBER(ERR_NO_MEM) NUMBER(ERR_NO_SPACE) NUMBER(ERR_NO_SUCH_FILE) NUMBER(ERR_OP)
NUMBER(ERR_OTHER) NUMBER(ERR_PENDING) NUMBER(ERR_PORT) NUMBER(ERR_QUOTA) NUMBER(ERR_RANK) NUMBER(ERR_READ_ONLY)
NUMBER(ERR_REQUEST) NUMBER(ERR_RMA_CONFLICT) NUMBER(ERR_RMA_SYNC) NUMBER(ERR_ROOT) NUMBER(ERR_SERVICE)
NUMBER(ERR_SIZE) NUMBER(ERR_SPAWN) NUMBER(ERR_TAG) NUMBER(ERR_TOPOLOGY) NUMBER(ERR_TRUNCATE) NUMBER(ERR_TYPE)
NUMBER(ERR_UNKNOWN) NUMBER(ERR_UNSUPPORTED_DATAREP) NUMBER(ERR_UNSUPPORTED_OPERATION) NUMBER(ERR_WIN)
NUMBER(GRAPH) NUMBER(HOST) NUMBER(IDENT) NUMBER(IO) NUMBER(KEYVAL_INVALID) NUMBER(LASTUSEDCODE)
NUMBER(LOCK_EXCLUSIVE) NUMBER(LOCK_SHARED) NUMBER(MAX_DATAREP_STRING) NUMBER(MAX_ERROR_STRING)
NUMBER(MAX_INFO_KEY) NUMBER(MAX_INFO_VAL) NUMBER(MAX_OBJECT_NAME) NUMBER(MAX_PORT_NAME)
NUMBER(MAX_PROCESSOR_NAME) NUMBER(MODE_APPEND) NUMBER(MODE_CREATE) NUMBER(MODE_DELETE_ON_CLOSE)
NUMBER(MODE_EXCL) NUMBER(MODE_NOCHECK) NUMBER(MODE_NOPRECEDE) NUMBER(MODE_NOPUT) NUMBER(MODE_NOSTORE)
NUMBER(MODE_NOSUCCEED) NUMBER(MODE_RDONLY) NUMBER(MODE_RDWR) NUMBER(MODE_SEQUENTIAL) NUMBER(MODE_UNIQUE_OPEN)
NUMBER(MODE_WRONLY) NUMBER(ORDER_C) NUMBER(ORDER_FORTRAN) NUMBER(PROC_NULL) NUMBER(ROOT) NUMBER(SEEK_CUR)
NUMBER(SEEK_END) NUMBER(SEEK_SET) NUMBER(SIMILAR) NUMBER(SUCCESS) NUMBER(TAG_UB) NUMBER(THREAD_FUNNELED)
NUMBER(THREAD_MULTIPLE) NUMBER(THREAD_SERIALIZED) NUMBER(THREAD_SINGLE) NUMBER(TYPECLASS_COMPLEX)
NUMBER(TYPECLASS_INTEGER) NUMBER(TYPECLASS_REAL) NUMBER(UNDEFINED) NUMBER(UNEQUAL) NUMBER(UNIVERSE_SIZE)
NUMBER(WIN_BASE) NUMBER(WIN_DISP_UNIT) NUMBER(WIN_SIZE) NUMBER(WTIME_IS_GLOBAL)

} // namespace MPI

namespace {

// The errors of other objects, and of null ones, go to the world.
template <class Self> bool throws(const Self &self) {
    MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
    if constexpr (std::is_same_v<Self, File>) PMPI_File_get_errhandler(self, &handler);
    if constexpr (std::is_same_v<Self, Win>)
        if (self != MPI_WIN_NULL) PMPI_Win_get_errhandler(self, &handler);
    if constexpr (std::is_base_of_v<Comm, Self>)
        if (self != MPI_COMM_NULL) PMPI_Comm_get_errhandler(self, &handler);
    if (handler == MPI_ERRHANDLER_NULL) PMPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler);
    bool is_throwing = handler == ERRORS_THROW_EXCEPTIONS;
    PMPI_Errhandler_free(&handler);
    return is_throwing;
}

template <class Self> void check(const Self &self, int code) {
    if (code != MPI_SUCCESS && throws(self)) {
        Exception exception{};
        exception.code = code;
        throw exception;
    }
}

template <auto call, class Self> void call_errhandler(const Self &self, int code) {
    check(self, code);
    if (self != Self::none().handle) call(self, code);
}

namespace comm { constexpr auto Call_errhandler = call_errhandler<MPI_Comm_call_errhandler, Comm>; }
namespace win { constexpr auto Call_errhandler = call_errhandler<MPI_Win_call_errhandler, Win>; }
namespace file { constexpr auto Call_errhandler = call_errhandler<MPI_File_call_errhandler, File>; }

void check(int code) { check(COMM_WORLD, code); }

// Calls a C function that stores its result last.
template <class R, class Function, class... A> R result_of(Function function, A... a) {
    Out<R> out;
    check(function(a..., out.place()));
    return out.value;
}

template <auto create, class Object> int create_keyval(Copy_attr<Object> *copy, Delete_attr<Object> *erase, void *state) {
    int key = MPI_KEYVAL_INVALID;
    check(Keyval<Object>{nullptr, nullptr, copy, erase, state}.template create_by<create>(&key));
    return key;
}

} // namespace

namespace MPI {

void MPIR_Call_world_errhand(int code) { comm::Call_errhandler(COMM_WORLD, code); }
// The datatypes keep C's names.
void MPIR_CXX_InitDatatypeNames() {}

void Init() { MPI_Init(nullptr, nullptr); }
void Init(int &argc, char **&argv) { MPI_Init(&argc, &argv); }
int Init_thread(int level) { return result_of<int>(MPI_Init_thread, nullptr, nullptr, level); }
int Init_thread(int &argc, char **&argv, int level) { return result_of<int>(MPI_Init_thread, &argc, &argv, level); }
void Finalize() { MPI_Finalize(); }
bool Is_initialized() { return result_of<bool>(MPI_Initialized); }
bool Is_finalized() { return result_of<bool>(MPI_Finalized); }
bool Is_thread_main() { return result_of<bool>(MPI_Is_thread_main); }
int Query_thread() { return result_of<int>(MPI_Query_thread); }
double Wtime() { return MPI_Wtime(); }
double Wtick() { return MPI_Wtick(); }
void Pcontrol(int level, ...) { MPI_Pcontrol(level); }
void Get_version(int &version, int &subversion) { check(MPI_Get_version(&version, &subversion)); }
void Get_processor_name(char *name, int &len) { check(MPI_Get_processor_name(name, &len)); }
void Compute_dims(int ranks, int axes, int *lengths) { check(MPI_Dims_create(ranks, axes, lengths)); }
MPI_Aint Get_address(const void *place) { return result_of<MPI_Aint>(MPI_Get_address, place); }
void *Alloc_mem(MPI_Aint size, const Info &info) { return result_of<void *>(MPI_Alloc_mem, size, info.handle); }
void Free_mem(void *memory) { check(MPI_Free_mem(memory)); }
void Attach_buffer(void *buffer, int size) { check(MPI_Buffer_attach(buffer, size)); }
int Detach_buffer(void *&buffer) { return result_of<int>(MPI_Buffer_detach, &buffer); }
int Add_error_class() { return result_of<int>(MPI_Add_error_class); }
int Add_error_code(int of_class) { return result_of<int>(MPI_Add_error_code, of_class); }
void Add_error_string(int code, Text text) { check(MPI_Add_error_string(code, text)); }
int Get_error_class(int code) { return result_of<int>(MPI_Error_class, code); }
void Get_error_string(int code, char *text, int &len) { check(MPI_Error_string(code, text, &len)); }
void Open_port(const Info &info, char *port) { check(MPI_Open_port(info, port)); }
void Close_port(Text port) { check(MPI_Close_port(port)); }
void Publish_name(Text name, const Info &info, Text port) { check(MPI_Publish_name(name, info, port)); }
void Unpublish_name(Text name, const Info &info, Text port) { check(MPI_Unpublish_name(name, info, port)); }
void Lookup_name(Text name, const Info &info, char *port) { check(MPI_Lookup_name(name, info, port)); }

// MPI_Offset is long in MPICH, and long long in Intel MPI.
template <class Offset> using Convert = int(void *, Datatype &, int, void *, Offset, void *);
using Measure = int(const Datatype &, MPI_Aint &, void *);
void Register_datarep(Text name, Convert<long> *read, Convert<long> *write, Measure *extent, void *state) {
    check(FILE_NULL, register_datarep(name, read, write, extent, state));
}
void Register_datarep(Text name, Convert<long long> *read, Convert<long long> *write, Measure *extent, void *state) {
    check(FILE_NULL, register_datarep(name, read, write, extent, state));
}

void Op::Init(User_function *function, bool is_commutative) { init_op(*this, function, is_commutative); }

void Datatype::Pack(const void *in, int count, void *out, int size, int &position, const Comm &comm) const {
    datatype::Pack(*this, in, count, out, size, &position, comm);
}
void Datatype::Unpack(const void *in, int size, void *out, int count, int &position, const Comm &comm) const {
    datatype::Unpack(*this, in, size, out, count, &position, comm);
}
int Datatype::Pack_size(int count, const Comm &comm) const { return datatype::Pack_size(*this, count, comm); }

int Datatype::Create_keyval(Copy_attr<Datatype> *copy, Delete_attr<Datatype> *erase, void *state) {
    return create_keyval<MPI_Type_create_keyval>(copy, erase, state);
}
int Comm::Create_keyval(Copy_attr<Comm> *copy, Delete_attr<Comm> *erase, void *state) {
    return create_keyval<MPI_Comm_create_keyval>(copy, erase, state);
}
int Win::Create_keyval(Copy_attr<Win> *copy, Delete_attr<Win> *erase, void *state) {
    return create_keyval<MPI_Win_create_keyval>(copy, erase, state);
}

void Comm::Call_errhandler(int code) const { comm::Call_errhandler(*this, code); }
void Win::Call_errhandler(int code) const { win::Call_errhandler(*this, code); }
void File::Call_errhandler(int code) const { file::Call_errhandler(*this, code); }

Intercomm Comm::Get_parent() { return result_of<Intercomm>(MPI_Comm_get_parent); }
Intercomm Comm::Join(int socket) { return result_of<Intercomm>(MPI_Comm_join, socket); }
Intracomm Intercomm::Merge(bool is_high) const { return comm::Merge(*this, is_high); }
Cartcomm Intracomm::Create_cart(int axes, Ints lengths, const bool *are_periodic, bool may_reorder) const {
    return comm::Create_cart(*this, axes, lengths, are_periodic, may_reorder);
}
Graphcomm Intracomm::Create_graph(int nodes, Ints ends, Ints edges, bool may_reorder) const {
    return comm::Create_graph(*this, nodes, ends, edges, may_reorder);
}

// It is no static member here, as it is in the standard.
Grequest Grequest::Start(int (*query)(void *, Status &), int (*free)(void *), int (*cancel)(void *, bool), void *state) {
    return result_of<Grequest>(MPI_Grequest_start, Generalized::on_query, Generalized::on_free, Generalized::on_cancel,
                               new Generalized{state, query, free, cancel});
}

} // namespace MPI

#include "mpich_tables.h"
