// Derives a method from the C function that does its work.
#pragma once
#include <algorithm>
#include <memory>
#include <type_traits>
#include <typeinfo>

#include "classes.h"

namespace {

using namespace MPI;

// Each ABI defines what becomes of the code that a C function has returned for an object.
template <class Self> void check(const Self &self, int code);

// Where a C function stores a result of the type R.
template <class R, class = void> struct Out {
    std::conditional_t<std::is_same_v<R, bool>, int, R> value{};
    auto *place() { return &value; }
};

template <class R> struct Out<R, std::enable_if_t<std::is_class_v<R>>> {
    R value = R::none();
    auto *place() { return &value.handle; }
};

// The methods of Self that take A. A reference to a number is passed as a pointer is. The first word
// of each name says where C wants the object: first, last, or first and by address.
template <class Self, class... A> struct Takes {
    template <auto f> static void first(const Self &self, A... a) { check(self, f(self, a...)); }
    template <auto f> static void last(const Self &self, A... a) { check(self, f(a..., self)); }
    template <auto f> static void address(Self &self, A... a) { check(self, f(&self.handle, a...)); }

    template <auto f, class R> static R first_for(const Self &self, A... a) {
        Out<R> out;
        check(self, f(self, a..., out.place()));
        return out.value;
    }
    template <auto f, class R> static R last_for(const Self &self, A... a) {
        Out<R> out;
        check(self, f(a..., self, out.place()));
        return out.value;
    }
    template <auto f, class R> static R address_for(Self &self, A... a) {
        Out<R> out;
        check(self, f(&self.handle, a..., out.place()));
        return out.value;
    }

    template <auto f> static void first_status(const Self &self, A... a, Status &status) {
        check(self, f(self, a..., &status.handle));
    }
    template <auto f> static void last_status(const Self &self, A... a, Status &status) {
        check(self, f(a..., self, &status.handle));
    }
    template <auto f> static void address_status(Self &self, A... a, Status &status) {
        check(self, f(&self.handle, a..., &status.handle));
    }
};

// The overload without a status, of a method of Self that takes A and then one.
template <auto method, class Self, class... A> auto ignoring_status(Self &self, A... a) {
    Status status = Status::none();
    return method(self, a..., status);
}

void destroy(void *) {}
void destroy_and_free(void *self) { ::operator delete(self); }

// A std::vector would need a newer libstdc++ than RHEL 8's.
template <class To, class From> std::unique_ptr<To[]> converted(const From *values, int count) {
    auto copies = std::make_unique<To[]>(std::max(count, 0));
    std::copy_n(values, count, copies.get());
    return copies;
}

using Type = const Datatype &;
using Ints = const int *;
using Text = const char *;

} // namespace

// The head of a class's table. Its destructors are the first functions.
#define TABLE(Class) const Slot MPI::Class##_table[] = {nullptr, &typeid(MPI::Class), F(destroy), F(destroy_and_free),
#define F(...) reinterpret_cast<Slot>(__VA_ARGS__)
