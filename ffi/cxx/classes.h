// The classes of the C++ bindings, as a binary that was built with the ABI's vendor sees them.
//
// Nearly all their methods are inline in the vendors' headers, so a binary has its own. It takes from
// the library the predefined objects, a few functions, and tables of virtual functions. The order of
// those tables differs between the ABIs, so they are written out, and no class here is virtual: each
// begins with a plain pointer to its table. A method is a function that takes the object first,
// which is how the Itanium C++ ABI calls it.
#pragma once
#include <mpi.h>

#include <cstdint>

using Slot = const void *;

// The table of a class, under the name that the compiler gives it. An offset and the class's
// type_info come before the functions.
#define DECLARE_TABLE(Class, length) \
    struct Class;                    \
    extern const Slot Class##_table[] __asm__("_ZTVN3MPI" #length #Class "E");

// The copy constructor has an object returned through memory, as one with virtual functions is.
#define BASE(Class, Type, null)                                                         \
    using Handle = Type;                                                                \
    const Slot *methods;                                                                \
    Handle handle;                                                                      \
    Class(Handle handle, const Slot *table = Class##_table)                             \
        : methods(table + 2), handle(handle) {}                                         \
    Class(const Class &other) : methods(other.methods), handle(other.handle) {}         \
    operator Handle() const { return handle; }                                          \
    static Class none() { return Handle(null); }

#define DERIVED(Class, Base, null)                                                      \
    Class(Handle handle, const Slot *table = Class##_table) : Base(handle, table) {}    \
    static Class none() { return null; }

namespace MPI {

DECLARE_TABLE(Cartcomm, 8)
DECLARE_TABLE(Comm, 4)
DECLARE_TABLE(Datatype, 8)
DECLARE_TABLE(Errhandler, 10)
DECLARE_TABLE(File, 4)
DECLARE_TABLE(Graphcomm, 9)
DECLARE_TABLE(Grequest, 8)
DECLARE_TABLE(Group, 5)
DECLARE_TABLE(Info, 4)
DECLARE_TABLE(Intercomm, 9)
DECLARE_TABLE(Intracomm, 9)
DECLARE_TABLE(Op, 2)
DECLARE_TABLE(Prequest, 8)
DECLARE_TABLE(Request, 7)
DECLARE_TABLE(Status, 6)
DECLARE_TABLE(Win, 3)

using User_function = void(const void *, void *, int, const Datatype &);

// The members that are declared here are those that one of the vendors' libraries exports.

struct Errhandler { BASE(Errhandler, MPI_Errhandler, MPI_ERRHANDLER_NULL) };
struct Group { BASE(Group, MPI_Group, MPI_GROUP_NULL) };
struct Info { BASE(Info, MPI_Info, MPI_INFO_NULL) };
struct Request { BASE(Request, MPI_Request, MPI_REQUEST_NULL) };
struct Prequest : Request { DERIVED(Prequest, Request, MPI_REQUEST_NULL) };
struct Status { BASE(Status, MPI_Status, MPI_Status{}) };

struct Grequest : Request {
    DERIVED(Grequest, Request, MPI_REQUEST_NULL)
    Grequest Start(int (*)(void *, Status &), int (*)(void *), int (*)(void *, bool), void *);
};

struct Op {
    BASE(Op, MPI_Op, MPI_OP_NULL)
    void Init(User_function *, bool);
};

template <class Object, class In = void>
using Copy_attr = int(const Object &, int, void *, In *, void *, bool &);
template <class Object> using Delete_attr = int(Object &, int, void *, void *);
template <class Object> using Handle_error = void(Object &, int *, ...);

struct Datatype {
    BASE(Datatype, MPI_Datatype, MPI_DATATYPE_NULL)
    void Free();
    void Pack(const void *, int, void *, int, int &, const Comm &) const;
    void Unpack(const void *, int, void *, int, int &, const Comm &) const;
    int Pack_size(int, const Comm &) const;
    static int Create_keyval(Copy_attr<Datatype> *, Delete_attr<Datatype> *, void *);
    static int do_create_keyval(MPI_Type_copy_attr_function *, MPI_Type_delete_attr_function *,
        Copy_attr<Datatype, const void> *, Delete_attr<Datatype> *, void *, int &);
};

struct Win {
    BASE(Win, MPI_Win, MPI_WIN_NULL)
    void Free();
    void Call_errhandler(int) const;
    static Errhandler Create_errhandler(Handle_error<Win> *);
    static int Create_keyval(Copy_attr<Win> *, Delete_attr<Win> *, void *);
    static int do_create_keyval(MPI_Win_copy_attr_function *, MPI_Win_delete_attr_function *,
        Copy_attr<Win> *, Delete_attr<Win> *, void *, int &);
};

struct File {
    BASE(File, MPI_File, MPI_FILE_NULL)
    void Close();
    void Call_errhandler(int) const;
    static Errhandler Create_errhandler(Handle_error<File> *);
};

#ifdef ABI_openmpi
DECLARE_TABLE(Comm_Null, 9)
struct Comm_Null { BASE(Comm_Null, MPI_Comm, MPI_COMM_NULL) };

struct Comm : Comm_Null {
    DERIVED(Comm, Comm_Null, MPI_COMM_NULL)
    Comm();
    Comm(const Comm_Null &);
#else
struct Comm {
    BASE(Comm, MPI_Comm, MPI_COMM_NULL)
#endif
    void Call_errhandler(int) const;
    static Intercomm Get_parent();
    static Intercomm Join(int);
    static Errhandler Create_errhandler(Handle_error<Comm> *);
    static int Create_keyval(Copy_attr<Comm> *, Delete_attr<Comm> *, void *);
    static int do_create_keyval(MPI_Comm_copy_attr_function *, MPI_Comm_delete_attr_function *,
        Copy_attr<Comm> *, Delete_attr<Comm> *, void *, int &);
};

struct Intercomm : Comm {
    DERIVED(Intercomm, Comm, MPI_COMM_NULL)
    Intracomm Merge(bool) const;
};

struct Intracomm : Comm {
    DERIVED(Intracomm, Comm, MPI_COMM_NULL)
    Cartcomm Create_cart(int, const int *, const bool *, bool) const;
    Graphcomm Create_graph(int, const int *, const int *, bool) const;
};

struct Cartcomm : Intracomm { DERIVED(Cartcomm, Intracomm, MPI_COMM_NULL) };
struct Graphcomm : Intracomm { DERIVED(Graphcomm, Intracomm, MPI_COMM_NULL) };

} // namespace MPI

// In ffi/src/cxx.rs.
extern "C" uintptr_t ferrule_cxx_errhandler(void (*)(uintptr_t object, int code, uintptr_t), uintptr_t);
extern "C" void ferrule_cxx_set_op(uintptr_t op, bool is_commutative,
    void (*)(const void *, void *, int, uintptr_t datatype, uintptr_t), uintptr_t);
