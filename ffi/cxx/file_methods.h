// The virtual functions of MPI::File, which only MPICH's ABI has.
#pragma once
#include "forward.h"

namespace {
namespace file {

template <class... A> using With = Takes<File, A...>;
using Data = With<void *, int, Type>;
using DataAt = With<MPI_Offset, void *, int, Type>;

#define BOTH(name, function, ...)                                           \
    constexpr auto name##_status = With<__VA_ARGS__>::first_status<function>; \
    constexpr auto name = ignoring_status<name##_status, File, __VA_ARGS__>;
#define ACCESSES(Verb, verb)                                                           \
    BOTH(Verb, MPI_File_##verb, void *, int, Type)                                     \
    BOTH(Verb##_all, MPI_File_##verb##_all, void *, int, Type)                         \
    BOTH(Verb##_shared, MPI_File_##verb##_shared, void *, int, Type)                   \
    BOTH(Verb##_ordered, MPI_File_##verb##_ordered, void *, int, Type)                 \
    BOTH(Verb##_at, MPI_File_##verb##_at, MPI_Offset, void *, int, Type)               \
    BOTH(Verb##_at_all, MPI_File_##verb##_at_all, MPI_Offset, void *, int, Type)       \
    BOTH(Verb##_all_end, MPI_File_##verb##_all_end, void *)                            \
    BOTH(Verb##_at_all_end, MPI_File_##verb##_at_all_end, void *)                      \
    BOTH(Verb##_ordered_end, MPI_File_##verb##_ordered_end, void *)                    \
    constexpr auto Verb##_all_begin = Data::first<MPI_File_##verb##_all_begin>;        \
    constexpr auto Verb##_at_all_begin = DataAt::first<MPI_File_##verb##_at_all_begin>; \
    constexpr auto Verb##_ordered_begin = Data::first<MPI_File_##verb##_ordered_begin>; \
    constexpr auto I##verb = Data::first_for<MPI_File_i##verb, Request>;               \
    constexpr auto I##verb##_at = DataAt::first_for<MPI_File_i##verb##_at, Request>;   \
    constexpr auto I##verb##_shared = Data::first_for<MPI_File_i##verb##_shared, Request>;

ACCESSES(Read, read)
ACCESSES(Write, write)

constexpr auto Close = With<>::address<MPI_File_close>;
constexpr auto Sync = With<>::first<MPI_File_sync>;
constexpr auto Seek = With<MPI_Offset, int>::first<MPI_File_seek>;
constexpr auto Seek_shared = With<MPI_Offset, int>::first<MPI_File_seek_shared>;
constexpr auto Get_position = With<>::first_for<MPI_File_get_position, MPI_Offset>;
constexpr auto Get_position_shared = With<>::first_for<MPI_File_get_position_shared, MPI_Offset>;
constexpr auto Get_byte_offset = With<MPI_Offset>::first_for<MPI_File_get_byte_offset, MPI_Offset>;
constexpr auto Get_size = With<>::first_for<MPI_File_get_size, MPI_Offset>;
constexpr auto Set_size = With<MPI_Offset>::first<MPI_File_set_size>;
constexpr auto Preallocate = With<MPI_Offset>::first<MPI_File_preallocate>;
constexpr auto Get_amode = With<>::first_for<MPI_File_get_amode, int>;
constexpr auto Get_group = With<>::first_for<MPI_File_get_group, Group>;
constexpr auto Get_info = With<>::first_for<MPI_File_get_info, Info>;
constexpr auto Set_info = With<const Info &>::first<MPI_File_set_info>;
constexpr auto Get_atomicity = With<>::first_for<MPI_File_get_atomicity, bool>;
constexpr auto Set_atomicity = With<bool>::first<MPI_File_set_atomicity>;
constexpr auto Get_errhandler = With<>::first_for<MPI_File_get_errhandler, Errhandler>;
constexpr auto Set_errhandler = With<const Errhandler &>::first<MPI_File_set_errhandler>;
constexpr auto Get_type_extent = With<Type>::first_for<MPI_File_get_type_extent, MPI_Aint>;
// The filetype is taken by value, and so is passed by address too.
constexpr auto Set_view = With<MPI_Offset, Type, Type, Text, const Info &>::first<MPI_File_set_view>;

void Get_view(const File &self, MPI_Offset *start, Datatype &etype, Datatype &filetype, char *form) {
    check(self, MPI_File_get_view(self, start, &etype.handle, &filetype.handle, form));
}

} // namespace file
} // namespace
