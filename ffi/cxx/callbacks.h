// Lets C call the program's C++ callbacks. An exception that leaves one ends the process.
#pragma once
#include "methods.h"

namespace {

// Calls `use` with an object of the class that the handle has.
template <class Object, class Use> auto with_object(typename Object::Handle handle, Use use) {
    auto use_as = [&](auto object) { return use(object); };
    if constexpr (std::is_same_v<Object, Comm>) {
        int is_inter = 0, topology = MPI_UNDEFINED;
        if (handle != MPI_COMM_NULL) PMPI_Comm_test_inter(handle, &is_inter);
        if (handle != MPI_COMM_NULL && !is_inter) PMPI_Topo_test(handle, &topology);
        if (is_inter) return use_as(Intercomm(handle));
        if (topology == MPI_CART) return use_as(Cartcomm(handle));
        if (topology == MPI_GRAPH) return use_as(Graphcomm(handle));
        return use_as(Intracomm(handle));
    } else {
        return use_as(Object(handle));
    }
}

template <class Object> Errhandler create_errhandler(Handle_error<Object> *function) {
    auto adapter = [](uintptr_t handle, int code, uintptr_t function) noexcept {
        with_object<Object>((typename Object::Handle)handle, [&](Object &object) {
            reinterpret_cast<Handle_error<Object> *>(function)(object, &code);
        });
    };
    return (MPI_Errhandler)ferrule_cxx_errhandler(adapter, reinterpret_cast<uintptr_t>(function));
}

// `op` has just been created.
void set_function(const Op &op, User_function *function) {
    auto adapter = [](const void *in, void *inout, int count, uintptr_t type, uintptr_t function) noexcept {
        reinterpret_cast<User_function *>(function)(in, inout, count, Datatype((MPI_Datatype)type));
    };
    ferrule_cxx_set_op((uintptr_t)op.handle, op::Is_commutative(op), adapter, reinterpret_cast<uintptr_t>(function));
}

// What an operation is created with, before it gets its own function.
void no_function(void *, void *, int *, MPI_Datatype *) {}

void init_op(Op &self, User_function *function, bool is_commutative) {
    int code = MPI_Op_create(no_function, is_commutative, &self.handle);
    if (code == MPI_SUCCESS) set_function(self, function);
    check(self, code);
}

// The callbacks of an attribute key, each in C, in C++ or absent. Nothing tells when a key is gone for
// good, so this is never freed.
template <class Object, class In = void> struct Keyval {
    using Handle = typename Object::Handle;
    int (*copy_in_c)(Handle, int, void *, void *, void *, int *);
    int (*delete_in_c)(Handle, int, void *, void *);
    Copy_attr<Object, In> *copy;
    Delete_attr<Object> *erase;
    void *extra_state;

    template <auto create> int create_by(int *key) const {
        return create(on_copy, on_delete, key, new Keyval(*this));
    }

    static int on_copy(Handle handle, int key, void *state, void *in, void *out, int *flag) noexcept {
        auto &self = *static_cast<Keyval *>(state);
        if (self.copy_in_c) return self.copy_in_c(handle, key, self.extra_state, in, out, flag);
        bool is_copied = false;
        int code = with_object<Object>(handle, [&](Object &object) {
            return self.copy ? self.copy(object, key, self.extra_state, in, out, is_copied) : MPI_SUCCESS;
        });
        *flag = is_copied;
        return code;
    }

    static int on_delete(Handle handle, int key, void *value, void *state) noexcept {
        auto &self = *static_cast<Keyval *>(state);
        if (self.delete_in_c) return self.delete_in_c(handle, key, value, self.extra_state);
        return with_object<Object>(handle, [&](Object &object) {
            return self.erase ? self.erase(object, key, value, self.extra_state) : MPI_SUCCESS;
        });
    }
};

// The callbacks of a generalized request. Open MPI's header makes one of these itself.
struct Generalized {
    void *extra_state;
    int (*query)(void *, Status &);
    int (*free)(void *);
    int (*cancel)(void *, bool);

    static int on_query(void *state, MPI_Status *out) noexcept {
        auto &self = *static_cast<Generalized *>(state);
        Status status(*out);
        int code = self.query ? self.query(self.extra_state, status) : MPI_SUCCESS;
        *out = status;
        return code;
    }

    static int on_free(void *state) noexcept {
        auto *self = static_cast<Generalized *>(state);
        int code = self->free ? self->free(self->extra_state) : MPI_SUCCESS;
        delete self;
        return code;
    }

    static int on_cancel(void *state, int is_complete) noexcept {
        auto &self = *static_cast<Generalized *>(state);
        return self.cancel ? self.cancel(self.extra_state, is_complete) : MPI_SUCCESS;
    }
};

// The callbacks of a data representation, which lasts as long as the process. A conversion takes the
// datatype as C's handle or as an object, and returns a code or nothing.
template <class Read, class Write, class Extent> struct Datarep {
    Read *read;
    Write *write;
    Extent *extent;
    void *extra_state;

    int add(Text name) const {
        return MPI_Register_datarep(name, read ? convert<&Datarep::read> : MPI_CONVERSION_FN_NULL,
                                    write ? convert<&Datarep::write> : MPI_CONVERSION_FN_NULL, measure,
                                    new Datarep(*this));
    }

    template <class Function, class... A> static int code_of(Function *function, A &&...a) {
        if constexpr (std::is_void_v<decltype(function(a...))>) return function(a...), MPI_SUCCESS;
        else return function(a...);
    }

    template <auto way>
    static int convert(void *memory, MPI_Datatype handle, int count, void *file, MPI_Offset position, void *state) noexcept {
        auto &self = *static_cast<Datarep *>(state);
        return code_of(self.*way, memory, Datatype(handle), count, file, position, self.extra_state);
    }

    static int measure(MPI_Datatype handle, MPI_Aint *extent, void *state) noexcept {
        auto &self = *static_cast<Datarep *>(state);
        return code_of(self.extent, Datatype(handle), *extent, self.extra_state);
    }
};

template <class Read, class Write, class Extent>
int register_datarep(Text name, Read *read, Write *write, Extent *extent, void *extra_state) {
    return Datarep<Read, Write, Extent>{read, write, extent, extra_state}.add(name);
}

} // namespace

MPI::Errhandler MPI::Comm::Create_errhandler(Handle_error<Comm> *function) { return create_errhandler(function); }
MPI::Errhandler MPI::Win::Create_errhandler(Handle_error<Win> *function) { return create_errhandler(function); }
MPI::Errhandler MPI::File::Create_errhandler(Handle_error<File> *function) { return create_errhandler(function); }
